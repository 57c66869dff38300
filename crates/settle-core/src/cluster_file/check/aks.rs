//! Checks the `aks` provider's settings against Azure's rules, so that a mistake shows before anything is created.

use crate::{
    Error, Result,
    cluster_file::{
        aks::{AksSpec, OWNER_TAG, system_pool},
        file::ClusterFile,
        pool::{Mode, Pool},
    },
};

/// The most nodes that AKS allows in one pool.
const MAX_NODES: u16 = 1000;

pub(super) fn check(aks: &AksSpec, file: &ClusterFile) -> Result<()> {
    check_cluster(aks, file)?;
    let pools = file.spec.pools.as_deref().unwrap_or_default();
    for (index, pool) in pools.iter().enumerate() {
        let is_system = pool.mode == Some(Mode::System) || (!aks.import && system_pool(pools) == Some(index));
        if let Some(why) = pool_mistake(pool, is_system) {
            return Err(Error::input(format!("pool `{}` {why}", pool.name))
                .at(&file.locate(&format!("/spec/pools/{index}"))));
        }
    }
    if !aks.import && system_pool(pools).is_none() {
        return Err(
            Error::input("an AKS cluster needs a pool of mode System").at(&file.locate("/spec/pools"))
        );
    }
    Ok(())
}

/// Checks the fields under `spec.provider.aks`.
fn check_cluster(aks: &AksSpec, file: &ClusterFile) -> Result<()> {
    let refuse = |field: &str, why: &str| {
        Err(Error::input(format!("`{field}` {why}")).at(&file.locate(&format!("/spec/provider/aks/{field}"))))
    };
    if !is_name(&aks.subscription, 36, "-") || aks.subscription.len() != 36 {
        return refuse("subscription", "must be a subscription's id");
    }
    if !is_name(&aks.resource_group, 90, "-_.()") || aks.resource_group.ends_with('.') {
        return refuse("resourceGroup", "takes up to 90 letters, digits and `-_.()`");
    }
    if aks.name.as_ref().is_some_and(|name| !is_strict_name(name, 63, "-_")) {
        return refuse("name", "takes up to 63 letters, digits, `-` and `_`");
    }
    if aks.location.is_none() && !aks.import {
        return refuse("location", "is needed, unless the cluster is imported");
    }
    if aks.dns_prefix.as_ref().is_some_and(|prefix| !is_strict_name(prefix, 54, "-")) {
        return refuse("dnsPrefix", "takes up to 54 letters, digits and `-`");
    }
    if aks.identity.as_ref().is_some_and(|id| id != "system" && !is_resource_id(id)) {
        return refuse("identity", "must be `system` or a resource id");
    }
    if aks.monitoring_workspace.as_ref().is_some_and(|id| !is_resource_id(id)) {
        return refuse("monitoringWorkspace", "must be a resource id");
    }
    if aks.tags.keys().any(|key| key.eq_ignore_ascii_case(OWNER_TAG)) {
        return refuse("tags", "cannot set Settle's own tag");
    }
    if !aks.network.pod_cidr.iter().chain(&aks.network.service_cidr).all(|range| is_ipv4_range(range)) {
        return refuse("network", "has a range that is not like 10.0.0.0/16");
    }
    let ranges = aks.authorized_ranges.as_deref().unwrap_or_default();
    if !ranges.iter().all(|range| is_ipv4_range(range)) {
        return refuse("authorizedRanges", "has a range that is not like 192.0.2.0/24");
    }
    if !ranges.is_empty() && aks.private == Some(true) {
        return refuse("authorizedRanges", "cannot be set on a private cluster");
    }
    if aks.properties.contains_key("agentPoolProfiles") || aks.properties.contains_key("kubernetesVersion") {
        return refuse("properties", "cannot set pools or the version");
    }
    if let Some(endpoints) = &aks.endpoints
        && !(endpoints.management.starts_with("https://") && endpoints.authority.starts_with("https://"))
    {
        return refuse("endpoints", "must be https URLs");
    }
    if aks.api_version.as_ref().is_some_and(|version| !is_name(version, 30, "-")) {
        return refuse("apiVersion", "must be like 2025-08-01");
    }
    Ok(())
}

/// Returns what is wrong with a pool, as the rest of a sentence that starts with its name.
fn pool_mistake(pool: &Pool, is_system: bool) -> Option<&'static str> {
    let is_windows = pool.properties.get("osType").is_some_and(|os| os == "Windows");
    let max_name_length = if is_windows { 6 } else { 12 };
    let min_nodes = pool.autoscale.map_or(pool.count(), |range| range.min);
    let max_nodes = pool.autoscale.map_or(pool.count(), |range| range.max);
    if !is_name(&pool.name, max_name_length, "") || !pool.name.starts_with(char::is_alphabetic) {
        Some("needs a name of up to 12 letters and digits (6 for Windows) that starts with a letter")
    } else if pool.autoscale.is_some() && pool.count.is_some() {
        Some("has both `count` and `autoscale`")
    } else if min_nodes > max_nodes || max_nodes > MAX_NODES {
        Some("can have 0 to 1000 nodes, and no `min` above its `max`")
    } else if is_system && min_nodes == 0 {
        Some("is a System pool, and needs a node")
    } else if is_system && (is_windows || pool.max_pods.is_some_and(|pods| pods < 30)) {
        Some("is a System pool, and needs Linux and a `maxPods` of 30 or more")
    } else {
        None
    }
}

/// Returns true if `name` has 1 to `max_length` characters, each a letter, a digit or one of `punctuation`.
fn is_name(name: &str, max_length: usize, punctuation: &str) -> bool {
    (1..=max_length).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Returns true if `name` passes [`is_name`], and also starts and ends with a letter or a digit.
fn is_strict_name(name: &str, max_length: usize, punctuation: &str) -> bool {
    is_name(name, max_length, punctuation) && name.trim_matches(|c: char| !c.is_ascii_alphanumeric()) == name
}

fn is_resource_id(id: &str) -> bool {
    id.to_lowercase().starts_with("/subscriptions/")
}

/// Returns true for an IPv4 range in CIDR notation, or a single address.
fn is_ipv4_range(text: &str) -> bool {
    let (address, bits) = text.split_once('/').unwrap_or((text, "32"));
    address.parse::<std::net::Ipv4Addr>().is_ok() && bits.parse::<u8>().is_ok_and(|bits| bits <= 32)
}
