//! The file in Azure's terms. A document holds only what the user has set, and nothing else is compared or changed.

use serde_json::{Value, json};
use settle_core::{
    Json,
    cluster_file::{Pool, Taint, aks::AksSpec},
    desired::drop_nulls,
    lifecycle::{Part, Version},
};

use super::reading::ProvisioningState;

/// Labels and taints that the service adds.
const SERVICE_PREFIX: &str = "kubernetes.azure.com/";
/// What is set as a whole, rather than key by key.
const WHOLE: [&str; 2] = ["nodeLabels", "userAssignedIdentities"];
/// Where the case of a value matters. Elsewhere Azure answers in a case of its own.
const EXACT: [&str; 4] = ["tags", "nodeLabels", "nodeTaints", "linuxProfile"];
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
    // These two are not marked so, but the first comes without its secret, and the second is the service's result.
    "properties/servicePrincipalProfile",
    "properties/networkProfile/loadBalancerProfile/effectiveOutboundIPs",
];
/// Azure never shows these, so they are sent with other changes and are none themselves.
const WRITE_ONLY: [&str; 3] = ["adminPassword", "secret", "serverAppSecret"];
const POOL_READ_ONLY: [&str; 4] =
    ["eTag", "provisioningState", "currentOrchestratorVersion", "nodeImageVersion"];

pub(super) fn cluster(spec: &AksSpec) -> Value {
    let identity = spec.identity.as_ref().map(|id| match id.as_str() {
        "system" => json!({"type": "SystemAssigned"}),
        _ => json!({"type": "UserAssigned", "userAssignedIdentities": {id: {}}}),
    });
    let mut document = given(json!({
        "location": spec.location.as_ref().map(|location| location.replace(' ', "").to_lowercase()),
        "identity": identity,
        "properties": {
            "dnsPrefix": spec.dns_prefix,
            "networkProfile": spec.network,
            "apiServerAccessProfile": {"enablePrivateCluster": spec.private, "authorizedIPRanges": spec.authorized_ranges},
            "addonProfiles": spec.addons,
            "linuxProfile": spec.ssh.as_ref().map(|ssh| json!({"adminUsername": ssh.user.as_deref().unwrap_or("azureuser"), "ssh": {"publicKeys": [{"keyData": ssh.public_key.trim()}]}})),
        },
    }));
    if let Some(workspace) = &spec.monitoring_workspace {
        overlay(
            &mut document["properties"]["addonProfiles"]["omsagent"],
            &json!({"enabled": true, "config": {"logAnalyticsWorkspaceResourceID": workspace}}),
        );
    }
    overlay(&mut document["properties"], &spec.properties.clone().into());
    document["tags"] = json!(spec.tags);
    document
}

pub(super) fn pool(pool: &Pool) -> Value {
    let taint = |Taint { key, value, effect }: &Taint| {
        format!("{key}={}:{effect:?}", value.as_deref().unwrap_or_default())
    };
    let mut document = given(json!({"properties": {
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

/// Without what is null, or holds only nulls.
fn given(mut value: Value) -> Value {
    if let Value::Object(fields) = &mut value {
        fields.retain(|key, field| {
            if !WHOLE.contains(&key.as_str()) {
                *field = Some(given(field.take())).filter(|field| *field != json!({})).unwrap_or_default();
            }
            !field.is_null()
        });
    }
    value
}

/// Azure also has its own mind about the case of keys.
fn field<'a>(live: &'a Value, key: &str) -> Option<(&'a String, &'a Value)> {
    live.fields()
        .find(|(other, _)| *other == key)
        .or_else(|| live.fields().find(|(other, _)| other.eq_ignore_ascii_case(key)))
}

/// Puts `wanted` on top of `live`. A null removes a field.
pub(super) fn overlay(live: &mut Value, wanted: &Value) {
    if !wanted.is_object() {
        return live.clone_from(wanted);
    }
    if !live.is_object() {
        *live = json!({});
    }
    for (key, value) in wanted.fields() {
        let key = field(live, key).map_or(key, |(own, _)| own).clone();
        let services = of_service(&key, &live[&key], true);
        match key.as_str() {
            _ if value.is_null() => remove(live, &[&key]),
            "nodeTaints" => {
                live[key] =
                    services.items().iter().chain(of_service(&key, value, false).items()).cloned().collect()
            }
            _ if WHOLE.contains(&key.as_str()) => {
                live[key] = services
                    .fields()
                    .chain(value.fields())
                    .map(|(key, value)| (key.clone(), value.clone()))
                    .collect()
            }
            _ => overlay(&mut live[key], value),
        }
    }
}

/// Of labels or taints, those that are the service's, or those that are not. Nothing else is the service's.
fn of_service(key: &str, value: &Value, is_wanted: bool) -> Value {
    let is_chosen = |name: &str| name.starts_with(SERVICE_PREFIX) == is_wanted;
    match key {
        "nodeLabels" => value
            .fields()
            .filter(|(name, _)| is_chosen(name))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect(),
        "nodeTaints" => value.texts().filter(|taint| is_chosen(taint)).collect(),
        _ if is_wanted => Value::Null,
        _ => value.clone(),
    }
}

/// Azure leaves out what is empty or false.
fn agrees(wanted: &Value, live: &Value, is_exact: bool) -> bool {
    match (wanted, live) {
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| {
            agrees(value, field(live, key).map_or(&Value::Null, |(_, live)| live), is_exact)
        }),
        (Value::Array(items), _) => {
            items.len() == live.items().len()
                && items.iter().all(|item| live.items().iter().any(|other| agrees(item, other, is_exact)))
        }
        (Value::String(text), Value::String(other)) => {
            text.trim() == other.trim() || (!is_exact && text.eq_ignore_ascii_case(other))
        }
        (Value::Bool(false), Value::Null) => true,
        _ => wanted == live,
    }
}

/// A cluster or a pool for the planner: as wanted, and as seen.
pub(super) fn compare(name: &str, document: &Value, version: Option<Version>, live: &Value) -> (Part, Part) {
    let current = [
        "currentKubernetesVersion",
        "currentOrchestratorVersion",
        "kubernetesVersion",
        "orchestratorVersion",
    ];
    let mut wanted = Part { name: name.into(), version, ..Part::default() };
    let mut seen = Part {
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
            if value.is_object() && !WHOLE.contains(&key.as_str()) {
                unvisited.push((path, value, live));
                continue;
            }
            let (value, live) = (of_service(key, value, false), of_service(key, live, false));
            let is_same = agrees(&value, &live, EXACT.iter().any(|exact| path.starts_with(exact)))
                && value.fields().count() == live.fields().count();
            seen.settings.insert(path.clone(), if is_same { value.clone() } else { live });
            wanted.settings.insert(path, value);
        }
    }
    (wanted, seen)
}

/// A cluster or a pool as it can be sent back.
pub(super) fn writable(live: &Value) -> Value {
    let mut body = live.clone();
    READ_ONLY.iter().for_each(|path| remove(&mut body, &path.split('/').collect::<Vec<_>>()));
    for key in POOL_READ_ONLY {
        remove(&mut body, &["properties", key]);
        remove(&mut body, &["properties", "agentPoolProfiles", "*", key]);
    }
    drop_nulls(&mut body);
    body
}

fn remove(value: &mut Value, path: &[&str]) {
    match (value, path) {
        (Value::Object(fields), [key]) => drop(fields.remove(*key)),
        (Value::Object(fields), [step, rest @ ..]) => fields
            .iter_mut()
            .filter(|(key, _)| *step == "*" || key == step)
            .for_each(|(_, field)| remove(field, rest)),
        (Value::Array(items), ["*", rest @ ..]) => items.iter_mut().for_each(|item| remove(item, rest)),
        _ => {}
    }
}
