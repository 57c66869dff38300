//! Finds the fields that an apply would leave in an object although a fresh creation would not have them.
//!
//! The server fills in a default once, and nobody owns it. If it was derived from another field, it outlives a change to
//! that field. And where only one of several fields may be set, the old choice stays if someone else owns it.

use serde_json::{Value, json};

use super::managed_fields::ManagedFields;
use crate::{GroupKind, Json, field_set, kinds};

const HANDLERS: &[&str] = &["exec", "grpc", "httpGet", "sleep", "tcpSocket"];

/// The groups of fields of which only one may be set, each with the field that holds them. For a list, it is each item
/// that holds them.
const ONE_OF: [(&str, &[&str]); 10] = [
    ("clientConfig", &["service", "url"]),
    ("defaultBackend", &["resource", "service"]),
    ("env", &["value", "valueFrom"]),
    ("livenessProbe", HANDLERS),
    ("postStart", HANDLERS),
    ("preStop", HANDLERS),
    ("readinessProbe", HANDLERS),
    ("spec", &["maxUnavailable", "minAvailable"]),
    ("startupProbe", HANDLERS),
    ("valueFrom", &["configMapKeyRef", "fieldRef", "resourceFieldRef", "secretKeyRef"]),
];

/// Returns the leftovers in `live` as a field set. Only built-in kinds have any.
pub(super) fn find(body: &Value, live: &Value, managed: &ManagedFields) -> Value {
    if !kinds::is_built_in(&GroupKind::of(body)) {
        return json!({});
    }
    let mut all = managed.ours.clone();
    let mut chosen = json!({});
    for entry in &managed.others {
        field_set::merge(&mut all, &entry["fieldsV1"]);
        // Whoever creates an object becomes the owner of its defaults, without having chosen them.
        if !matches!(entry["manager"].text(), "kubectl-create" | "before-first-apply") {
            field_set::merge(&mut chosen, &entry["fieldsV1"]);
        }
    }
    Place { name: "", body, live, ours: &managed.ours, chosen: &chosen, all: &all }.leftovers()
}

/// One mapping or list, as the manifest and the cluster have it, with the field sets that cover it.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// The name of the field that holds it, or that holds its list.
    name: &'a str,
    body: &'a Value,
    live: &'a Value,
    ours: &'a Value,
    /// The fields that others have set on purpose.
    chosen: &'a Value,
    /// The fields of every manager.
    all: &'a Value,
}

impl<'a> Place<'a> {
    fn leftovers(self) -> Value {
        let mut found = json!({});
        for (key, child) in self.children() {
            let below = child.leftovers();
            if below != json!({}) {
                found[key] = below;
            }
        }
        for (field, _) in self.live.fields() {
            if self.body.get(field).is_none() && (self.is_excluded(field) || self.is_stale_default(field)) {
                found[format!("f:{field}")] = json!({});
            }
        }
        for item in self.live.items().iter().filter(|item| self.is_displaced(item)) {
            if let Some((key, _)) = field_set::find_item(self.all, item) {
                found[key] = json!({});
            }
        }
        found
    }

    /// Returns true for a port that the manifest lacks, and that cannot stand beside the manifest's ports. Ports are keyed by
    /// their numbers, but their names must differ too, and a Service with several must name each.
    fn is_displaced(self, item: &Value) -> bool {
        let Some((key, _)) = field_set::find_item(self.all, item).filter(|_| self.name == "ports") else {
            return false;
        };
        let clashes = |ours: &Value| match (ours["name"].as_str(), item["name"].as_str()) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => item.get("port").is_some(),
        };
        let ours = self.body.items();
        ours.iter().any(clashes) && !ours.iter().any(|ours| field_set::identifies(key, ours))
    }

    /// Returns the places within this one that both sides have, each with its key in a field set.
    fn children(self) -> Vec<(String, Self)> {
        let child = |key: String, name, body, live| {
            let place = Self {
                name,
                body,
                live,
                ours: &self.ours[&key],
                chosen: &self.chosen[&key],
                all: &self.all[&key],
            };
            (key, place)
        };
        let fields = self.body.fields().filter(|(_, value)| value.is_object() || value.is_array());
        let fields = fields
            .filter_map(|(name, body)| Some(child(format!("f:{name}"), name, body, self.live.get(name)?)));
        let items = self.body.items().iter().filter_map(|item| {
            let (key, _) = field_set::find_item(self.all, item)?;
            let live = self.live.items().iter().find(|live| field_set::identifies(key, live))?;
            Some(child(key.clone(), self.name, item, live))
        });
        // An atomic value has no fields in any set, and an apply replaces all of it.
        fields.chain(items).filter(|(_, place)| place.all != &json!({})).collect()
    }

    /// Returns true if the manifest sets another field that rules this one out.
    fn is_excluded(self, field: &str) -> bool {
        let sets = |name: &str| self.body.get(name).is_some();
        let has_other_type = |kind: &str| self.body["type"].as_str().is_some_and(|given| given != kind);
        match (self.name, field) {
            ("volumes", _) => {
                self.body.fields().any(|(name, _)| name != "name") || self.live["emptyDir"].is_null()
            }
            ("strategy" | "updateStrategy", "rollingUpdate") => has_other_type("RollingUpdate"),
            ("seccompProfile" | "appArmorProfile", "localhostProfile") => has_other_type("Localhost"),
            _ => ONE_OF
                .iter()
                .filter(|(holder, group)| *holder == self.name && group.contains(&field))
                .any(|(_, group)| group.iter().any(|other| sets(other))),
        }
    }

    /// Returns true if the server has derived this field from another, which is about to change.
    fn is_stale_default(self, field: &str) -> bool {
        let is_chosen = !self.chosen[format!("f:{field}")].is_null();
        match (self.name, field) {
            // Each of these is an alias of the other.
            ("spec", "serviceAccount") => self.next("serviceAccountName") != &self.live[field],
            ("spec", "serviceAccountName") => self.next("serviceAccount") != &self.live[field],
            _ if is_chosen => false,
            ("containers" | "initContainers", "imagePullPolicy") => {
                is_latest(self.next("image").text()) != is_latest(self.live["image"].text())
            }
            ("spec", "policyTypes") => {
                self.next("egress").items().is_empty() != self.live["egress"].items().is_empty()
            }
            _ => false,
        }
    }

    /// Returns the value that a field will have after the apply.
    fn next(self, field: &str) -> &'a Value {
        match self.body.get(field) {
            Some(value) => value,
            None if self.ours[format!("f:{field}")].is_null() => &self.live[field],
            None => &Value::Null,
        }
    }
}

/// Returns true if an image has the tag `latest`, or neither a tag nor a digest. Its pull policy then defaults to `Always`.
fn is_latest(image: &str) -> bool {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    match name.rsplit('/').next().unwrap_or_default().split_once(':') {
        Some((_, tag)) => tag == "latest",
        None => digest.is_empty(),
    }
}

/// Returns the field that the manifest drops or changes and that the server would keep in spite of that, if there is one.
pub(super) fn irremovable_field(body: &Value, live: &Value, managed: &ManagedFields) -> Option<&'static str> {
    let spec = &body["spec"];
    let drops_none = !managed.ours["f:spec"]["f:clusterIP"].is_null()
        && spec["clusterIP"].is_null()
        && spec["clusterIPs"].is_null();
    let names_address = !matches!(spec["clusterIP"].text(), "" | "None");
    let stops_being_headless = GroupKind::of(body).pair() == kinds::SERVICE
        && live["spec"]["clusterIP"] == "None"
        && (drops_none || names_address)
        && spec["type"] != "ExternalName";
    stops_being_headless.then_some("spec.clusterIP")
}

/// Writes out the default of a field that has left the manifest `body`, where the server would keep the old value instead.
pub(super) fn spell_out_default(body: &mut Value, live: &Value, managed: &ManagedFields) {
    let spec = &body["spec"];
    if GroupKind::of(body).pair() == kinds::SERVICE
        && spec["ipFamilyPolicy"].is_null()
        && spec["type"] != "ExternalName"
        && !managed.ours["f:spec"]["f:ipFamilyPolicy"].is_null()
    {
        let is_headless_without_selector = live["spec"]["clusterIP"] == "None" && spec["selector"].is_null();
        body["spec"]["ipFamilyPolicy"] =
            if is_headless_without_selector { "RequireDualStack" } else { "SingleStack" }.into();
    }
}
