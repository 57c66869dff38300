//! Keeps a chart from replacing a CRD that someone else has installed with one that accepts less.

use serde_json::Value;

use crate::{
    Json, Object, kinds,
    owner_label::{OwnerLabel, PART_OF},
    ownership,
    release_mark::ReleaseId,
};

/// Returns true for an object from the `crds` folder of a chart or a subchart. Helm installs these first, and leaves them
/// out of the release's manifest.
pub fn is_from_crds_folder(object: &Object) -> bool {
    let file = &object.location.file;
    file.split_once("/crds/")
        .is_some_and(|(chart, _)| !chart.split('/').skip(1).any(|part| part == "templates"))
}

pub fn is_crd(object: &Object) -> bool {
    object.id.kind.pair() == kinds::CRD
}

/// Says who has installed the CRD that the cluster has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Installer {
    /// The run's own set has, or Helm has as part of the same release.
    Us,
    /// Helm has, from the `crds` folder of a chart. That does not show for which release.
    Helm,
    AnotherSet,
    SomeoneElse,
}

impl Installer {
    /// Goes by who has set the CRD's versions. The CRD's metadata is enough for that.
    pub fn of(live: &Value, owner_label: &OwnerLabel, release: &ReleaseId) -> Self {
        let entries = live["metadata"]["managedFields"].items().iter();
        let mut others = entries.filter(|entry| {
            !ownership::is_ours(entry) && !entry["fieldsV1"]["f:spec"]["f:versions"].is_null()
        });
        let is_by_helm_at_most = others.clone().all(ownership::is_helms);
        match ReleaseId::of(live) {
            _ if !is_by_helm_at_most => Self::SomeoneElse,
            _ if live.label(PART_OF).is_some() && !owner_label.is_on(live) => Self::AnotherSet,
            Some(id) if id == *release => Self::Us,
            _ if owner_label.is_on(live) && others.next().is_none() => Self::Us,
            None if ownership::was_written_by_helm(live) => Self::Helm,
            _ => Self::SomeoneElse,
        }
    }
}

/// Names a version, a field or a value that `other` accepts and `crd` does not, if there is any.
pub fn first_lack(crd: &Value, other: &Value) -> Option<String> {
    other["spec"]["versions"].items().iter().filter(|version| version["served"] == true).find_map(|version| {
        let name = version["name"].text();
        let mut ours = crd["spec"]["versions"].items().iter();
        let Some(ours) = ours.find(|ours| ours["name"] == name && ours["served"] == true) else {
            return Some(format!("the version {name}"));
        };
        let path = lack_in_schema(&ours["schema"]["openAPIV3Schema"], &version["schema"]["openAPIV3Schema"])?;
        Some(format!("{} in {name}", path.trim_start_matches('.')))
    })
}

/// Returns the path of the first field or choice that the `other` schema has and `schema` lacks.
fn lack_in_schema(schema: &Value, other: &Value) -> Option<String> {
    const OPEN: &str = "x-kubernetes-preserve-unknown-fields";
    if other.is_null() {
        return None;
    }
    let choices = schema["enum"].items();
    if let Some(choice) =
        other["enum"].items().iter().find(|choice| !choices.is_empty() && !choices.contains(choice))
    {
        return Some(format!("={choice}"));
    }
    if other[OPEN] == true && schema[OPEN] != true {
        return Some(".*".into());
    }
    let in_fields =
        other["properties"].fields().find_map(|(name, field)| match schema["properties"].get(name) {
            Some(ours) => Some(format!(".{name}{}", lack_in_schema(ours, field)?)),
            None => (schema[OPEN] != true).then(|| format!(".{name}")),
        });
    let nested =
        |(key, step): (&str, &str)| Some(format!("{step}{}", lack_in_schema(schema.get(key)?, &other[key])?));
    in_fields.or_else(|| [("items", "[]"), ("additionalProperties", ".*")].into_iter().find_map(nested))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn crd(version: &str, spec: Value) -> Value {
        let schema = json!({"openAPIV3Schema": {"properties": {"spec": spec}}});
        json!({"spec": {"versions": [{"name": version, "served": true, "schema": schema}]}})
    }

    #[test]
    fn a_missing_version_field_or_choice_makes_a_crd_narrower() {
        let rules = |fields: Value| json!({"properties": {"rules": {"items": {"properties": fields}}}});
        let newer = crd("v1", rules(json!({"mode": {"enum": ["a", "b"]}, "size": {}})));
        let lack = |older: Value| first_lack(&older, &newer);
        assert_eq!(lack(newer.clone()), None);
        assert_eq!(lack(crd("v1", json!({"x-kubernetes-preserve-unknown-fields": true}))), None);
        assert_eq!(lack(crd("v1beta1", json!({}))).unwrap(), "the version v1");
        assert_eq!(lack(crd("v1", rules(json!({"mode": {}})))).unwrap(), "spec.rules[].size in v1");
        let fewer_choices = rules(json!({"mode": {"enum": ["a"]}, "size": {}}));
        assert_eq!(lack(crd("v1", fewer_choices)).unwrap(), "spec.rules[].mode=\"b\" in v1");
    }
}
