//! Translates the cluster file into Azure's JSON documents, and compares those with what Azure shows.
//!
//! A document holds only the fields that the user has set. No other field is compared or changed.

use serde_json::{Value, json};
use settle_core::{
    Json,
    cluster_file::{Pool, Taint, aks::AksSpec},
    desired::drop_nulls,
    lifecycle::{ClusterPart, Version},
};

use super::reading::ProvisioningState;

/// The prefix of the node labels and taints that AKS adds by itself.
const SERVICE_PREFIX: &str = "kubernetes.azure.com/";
/// The name of the addon that runs the agent of Container Insights.
const MONITORING_ADDON: &str = "omsagent";
/// The setting that makes that agent log in with the cluster's managed identity.
const IDENTITY_FLAG: &str = "useAADAuth";
/// The maps that are replaced and compared as a whole, and not key by key.
const REPLACED_WHOLE: [&str; 2] = ["nodeLabels", "userAssignedIdentities"];
/// The fields in which the case of a value matters. Elsewhere, Azure may answer in another case than it was
/// given.
const CASE_SENSITIVE: [&str; 4] = ["tags", "nodeLabels", "nodeTaints", "linuxProfile"];
/// The paths of the fields that Azure shows but that must not be sent back. A `*` stands for every key or
/// item.
const READ_ONLY: [&str; 25] = [
    "id",
    "name",
    "type",
    "systemData",
    "eTag",
    "identity/principalId",
    "identity/tenantId",
    "identity/userAssignedIdentities/*/principalId",
    "identity/userAssignedIdentities/*/clientId",
    "properties/provisioningState",
    "properties/maxAgentPools",
    "properties/currentKubernetesVersion",
    "properties/fqdn",
    "properties/privateFQDN",
    "properties/azurePortalFQDN",
    "properties/resourceUID",
    "properties/powerState",
    "properties/addonProfiles/*/identity",
    "properties/oidcIssuerProfile/issuerURL",
    "properties/ingressProfile/webAppRouting/identity",
    "properties/podIdentityProfile/userAssignedIdentities/*/provisioningState",
    "properties/podIdentityProfile/userAssignedIdentities/*/provisioningInfo",
    "properties/privateLinkResources/*/privateLinkServiceID",
    // The API does not mark these two as read-only. But the first is shown without its secret, and Azure
    // computes the second.
    "properties/servicePrincipalProfile",
    "properties/networkProfile/loadBalancerProfile/effectiveOutboundIPs",
];
/// The fields that Azure never shows. They are sent along with other changes, but never count as a
/// difference.
const WRITE_ONLY: [&str; 3] = ["adminPassword", "secret", "serverAppSecret"];
/// The properties of a pool that must not be sent back.
const POOL_READ_ONLY: [&str; 4] =
    ["eTag", "provisioningState", "currentOrchestratorVersion", "nodeImageVersion"];

/// Returns true if the monitoring addon is to log in with the cluster's managed identity, and not in the legacy way.
/// `live` is `Null` for a cluster that is yet to be created.
///
/// An addon that already uses the legacy login keeps it, because Azure wants it disabled before that changes.
pub(super) fn monitors_with_identity(spec: &AksSpec, live: &Value) -> bool {
    let at = |document: &Value, path: &[&str]| {
        let found = path.iter().try_fold(document, |value, key| Some(field(value, key)?.1));
        found.cloned().unwrap_or_default()
    };
    let is_true = |flag: &Value| flag.text().eq_ignore_ascii_case("true");
    let mut addons = json!({"addonProfiles": spec.addons});
    overlay(&mut addons, &spec.properties.clone().into());
    let given = at(&addons, &["addonProfiles", MONITORING_ADDON, "config", IDENTITY_FLAG]);
    let addon = at(live, &["properties", "addonProfiles", MONITORING_ADDON]);
    if !given.is_null() {
        is_true(&given)
    } else if addon["enabled"] == true {
        is_true(&at(&addon, &["config", IDENTITY_FLAG]))
    } else {
        live.is_null() || live["identity"]["type"].as_str().is_some_and(|kind| kind != "None")
    }
}

/// Returns the document for the managed cluster, without its pools and its version. `live` is the cluster as Azure shows
/// it, or `Null`.
pub(super) fn cluster(spec: &AksSpec, live: &Value) -> Value {
    let identity = spec.identity.as_ref().map(|id| match id.as_str() {
        "system" => json!({"type": "SystemAssigned"}),
        _ => json!({"type": "UserAssigned", "userAssignedIdentities": {id: {}}}),
    });
    let linux_profile = spec.ssh.as_ref().map(|ssh| {
        json!({
            "adminUsername": ssh.user.as_deref().unwrap_or("azureuser"),
            "ssh": {"publicKeys": [{"keyData": ssh.public_key.trim()}]},
        })
    });
    let mut document = without_nulls(json!({
        "location": spec.location.as_ref().map(|location| location.replace(' ', "").to_lowercase()),
        "identity": identity,
        "properties": {
            "dnsPrefix": spec.dns_prefix,
            "networkProfile": spec.network,
            "apiServerAccessProfile": {
                "enablePrivateCluster": spec.private,
                "authorizedIPRanges": spec.authorized_ranges,
            },
            "addonProfiles": spec.addons,
            "linuxProfile": linux_profile,
        },
    }));
    if let Some(workspace) = &spec.monitoring_workspace {
        let mut addon = json!({"enabled": true, "config": {"logAnalyticsWorkspaceResourceID": workspace}});
        if monitors_with_identity(spec, live) {
            addon["config"][IDENTITY_FLAG] = "true".into();
        }
        overlay(&mut document["properties"]["addonProfiles"][MONITORING_ADDON], &addon);
    }
    overlay(&mut document["properties"], &spec.properties.clone().into());
    document["tags"] = json!(spec.tags);
    document
}

/// Returns the document for one agent pool, without its version.
pub(super) fn pool(pool: &Pool) -> Value {
    let taint = |Taint { key, value, effect }: &Taint| {
        format!("{key}={}:{effect:?}", value.as_deref().unwrap_or_default())
    };
    let mut document = without_nulls(json!({"properties": {
        "count": pool.count,
        "enableAutoScaling": pool.autoscale.map(|_| true).or(pool.count.map(|_| false)),
        "minCount": pool.autoscale.map(|range| range.min),
        "maxCount": pool.autoscale.map(|range| range.max),
        "vmSize": pool.size,
        "mode": pool.mode,
        "availabilityZones": pool.zones,
        "osDiskSizeGB": pool.disk_gb,
        "maxPods": pool.max_pods,
        "upgradeSettings": {"maxSurge": pool.max_surge},
        "nodeLabels": pool.labels,
        "nodeTaints": pool.taints.as_ref().map(|taints| taints.iter().map(taint).collect::<Vec<_>>()),
    }}));
    overlay(&mut document["properties"], &pool.properties.clone().into());
    document
}

/// Removes the fields that are null, and the objects that hold nothing else. The maps in [`REPLACED_WHOLE`]
/// stay even if they are empty.
fn without_nulls(mut value: Value) -> Value {
    if let Value::Object(fields) = &mut value {
        fields.retain(|key, field| {
            if !REPLACED_WHOLE.contains(&key.as_str()) {
                *field =
                    Some(without_nulls(field.take())).filter(|field| *field != json!({})).unwrap_or_default();
            }
            !field.is_null()
        });
    }
    value
}

/// Looks up a key in a document from Azure, and returns Azure's spelling of it with the value. Case is
/// ignored if there is no exact match, since Azure may change it.
fn field<'a>(live: &'a Value, key: &str) -> Option<(&'a String, &'a Value)> {
    live.fields()
        .find(|(other, _)| *other == key)
        .or_else(|| live.fields().find(|(other, _)| other.eq_ignore_ascii_case(key)))
}

/// Merges `wanted` into `live`, where a null removes a field. Labels and taints are replaced as a whole,
/// except for those that AKS has added.
pub(super) fn overlay(live: &mut Value, wanted: &Value) {
    if !wanted.is_object() {
        live.clone_from(wanted);
        return;
    }
    if !live.is_object() {
        *live = json!({});
    }
    for (key, value) in wanted.fields() {
        let key = field(live, key).map_or(key, |(own, _)| own).clone();
        let kept = added_by_aks(&key, &live[&key]);
        match key.as_str() {
            _ if value.is_null() => remove(live, &[&key]),
            "nodeTaints" => {
                let own = set_by_user(&key, value);
                live[key] = kept.items().iter().chain(own.items()).cloned().collect()
            }
            _ if REPLACED_WHOLE.contains(&key.as_str()) => {
                live[key] = kept
                    .fields()
                    .chain(value.fields())
                    .map(|(key, value)| (key.clone(), value.clone()))
                    .collect()
            }
            _ => overlay(&mut live[key], value),
        }
    }
}

/// Returns the labels or taints in the field `key` that AKS has added, or `Null` for any other field.
fn added_by_aks(key: &str, value: &Value) -> Value {
    filter_labels_or_taints(key, value, |name| name.starts_with(SERVICE_PREFIX)).unwrap_or_default()
}

/// Returns the value of the field `key` without the labels or taints that AKS has added.
fn set_by_user(key: &str, value: &Value) -> Value {
    filter_labels_or_taints(key, value, |name| !name.starts_with(SERVICE_PREFIX))
        .unwrap_or_else(|| value.clone())
}

/// Returns the labels or taints whose names `keep` accepts, or `None` if the field `key` holds neither.
fn filter_labels_or_taints(key: &str, value: &Value, keep: impl Fn(&str) -> bool) -> Option<Value> {
    match key {
        "nodeLabels" => {
            let labels = value.fields().filter(|(name, _)| keep(name));
            Some(labels.map(|(name, value)| (name.clone(), value.clone())).collect())
        }
        "nodeTaints" => Some(value.texts().filter(|taint| keep(taint)).collect()),
        _ => None,
    }
}

/// Returns true if `live` has the `wanted` value. The order of a list is ignored, and so is the case of text
/// unless `is_exact`. An absent field matches an empty or false value, because Azure leaves those out.
fn is_satisfied(wanted: &Value, live: &Value, is_exact: bool) -> bool {
    match (wanted, live) {
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| {
            is_satisfied(value, field(live, key).map_or(&Value::Null, |(_, live)| live), is_exact)
        }),
        (Value::Array(items), _) => {
            items.len() == live.items().len()
                && items
                    .iter()
                    .all(|item| live.items().iter().any(|other| is_satisfied(item, other, is_exact)))
        }
        (Value::String(text), Value::String(other)) => {
            text.trim() == other.trim() || (!is_exact && text.eq_ignore_ascii_case(other))
        }
        (Value::Bool(false), Value::Null) => true,
        _ => wanted == live,
    }
}

/// A cluster or a pool in the planner's terms, as the file wants it and as Azure shows it.
pub(super) struct Comparison {
    pub(super) wanted: ClusterPart,
    pub(super) seen: ClusterPart,
}

/// Turns each field of `document` into a setting for the planner, beside its value in `live`. Values that
/// differ only in form are made equal, so that they cause no change.
pub(super) fn compare(name: &str, document: &Value, version: Option<Version>, live: &Value) -> Comparison {
    let current = [
        "currentKubernetesVersion",
        "currentOrchestratorVersion",
        "kubernetesVersion",
        "orchestratorVersion",
    ];
    let mut wanted = ClusterPart { name: name.into(), version, ..ClusterPart::default() };
    let mut seen = ClusterPart {
        version: current.iter().find_map(|key| Version::parse(live["properties"][key].text())),
        is_broken: ProvisioningState::of(live) == ProvisioningState::Failed,
        ..wanted.clone()
    };
    let mut unvisited = vec![(String::new(), document, live)];
    while let Some((path, document, live)) = unvisited.pop() {
        for (key, value) in document.fields().filter(|(key, _)| !WRITE_ONLY.contains(&key.as_str())) {
            let live = field(live, key).map_or(&Value::Null, |(_, live)| live);
            let path =
                format!("{path}.{key}").trim_start_matches(".properties").trim_start_matches('.').to_owned();
            if value.is_object() && !REPLACED_WHOLE.contains(&key.as_str()) {
                unvisited.push((path, value, live));
                continue;
            }
            let value = set_by_user(key, value);
            let live = set_by_user(key, live);
            let is_same =
                is_satisfied(&value, &live, CASE_SENSITIVE.iter().any(|exact| path.starts_with(exact)))
                    && value.fields().count() == live.fields().count();
            seen.settings.insert(path.clone(), if is_same { value.clone() } else { live });
            wanted.settings.insert(path, value);
        }
    }
    Comparison { wanted, seen }
}

/// Returns a cluster or a pool without its read-only and null fields, so that it can be sent back in a PUT.
pub(super) fn writable(live: &Value) -> Value {
    let mut body = live.clone();
    for path in READ_ONLY {
        remove(&mut body, &path.split('/').collect::<Vec<_>>());
    }
    for key in POOL_READ_ONLY {
        remove(&mut body, &["properties", key]);
        remove(&mut body, &["properties", "agentPoolProfiles", "*", key]);
    }
    drop_nulls(&mut body);
    body
}

/// Removes the fields at `path`, in which a `*` stands for every key or item.
fn remove(value: &mut Value, path: &[&str]) {
    match (value, path) {
        (Value::Object(fields), [key]) => {
            fields.remove(*key);
        }
        (Value::Object(fields), [segment, rest @ ..]) => {
            for (key, field) in fields {
                if *segment == "*" || key == segment {
                    remove(field, rest);
                }
            }
        }
        (Value::Array(items), ["*", rest @ ..]) => {
            for item in items {
                remove(item, rest);
            }
        }
        _ => {}
    }
}
