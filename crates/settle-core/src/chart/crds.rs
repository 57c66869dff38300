//! Keeps a chart from replacing a CRD that someone else has installed with one that accepts less.

use serde_json::Value;

use crate::{
    Json, Object, kinds,
    owner_label::{OwnerLabel, PART_OF},
    ownership,
    release_mark::ReleaseId,
};

const KEEPS_UNKNOWN_FIELDS: &str = "x-kubernetes-preserve-unknown-fields";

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

/// Names something that the CRD `other` accepts and `crd` may not, if there is any such thing.
pub fn first_lack(crd: &Value, other: &Value) -> Option<String> {
    other["spec"]["versions"].items().iter().filter(|version| version["served"] == true).find_map(|version| {
        let name = version["name"].text();
        let mut ours = crd["spec"]["versions"].items().iter();
        let Some(ours) = ours.find(|ours| ours["name"] == name && ours["served"] == true) else {
            return Some(format!("the version {name}"));
        };
        let lost = version["subresources"]
            .fields()
            .find(|(subresource, _)| ours["subresources"][subresource].is_null());
        if let Some((subresource, _)) = lost {
            return Some(format!("the {subresource} subresource of {name}"));
        }
        let lack =
            lack_in_schema("", &ours["schema"]["openAPIV3Schema"], &version["schema"]["openAPIV3Schema"])?;
        Some(format!("{lack} in {name}"))
    })
}

/// Names the first field at or below `path` that the `other` schema has and `schema` lacks, or restricts further.
fn lack_in_schema(path: &str, schema: &Value, other: &Value) -> Option<String> {
    if other.is_null() {
        return None;
    }
    if is_stricter(schema, other) {
        return Some(if path.is_empty() { "some objects".into() } else { format!("some values of {path}") });
    }
    let in_fields = other["properties"].fields().find_map(|(name, field)| {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        match schema["properties"].get(name) {
            Some(ours) => lack_in_schema(&path, ours, field),
            None => (schema[KEEPS_UNKNOWN_FIELDS] != true).then_some(path),
        }
    });
    let nested = |key: &str| lack_in_schema(&format!("{path}[]"), schema.get(key)?, &other[key]);
    in_fields.or_else(|| ["items", "additionalProperties"].into_iter().find_map(nested))
}

/// Returns true if `schema` has a rule for the value itself that `other` does not have, or has more loosely.
fn is_stricter(schema: &Value, other: &Value) -> bool {
    let has_more = |key: &str, part: fn(&Value) -> &Value| {
        schema[key]
            .items()
            .iter()
            .any(|item| !other[key].items().iter().any(|known| part(known) == part(item)))
    };
    let differs = |key: &&str| !schema[key].is_null() && schema[key] != other[key];
    let loses = |key: &&str| other[key] == true && schema[key] != true;
    let tightens = |key: &str, is_tighter: fn(&f64, &f64) -> bool| {
        schema[key]
            .as_f64()
            .is_some_and(|ours| other[key].as_f64().is_none_or(|theirs| is_tighter(&ours, &theirs)))
    };
    let choices = schema["enum"].items();
    let has_fewer_choices =
        other["enum"].is_null() || other["enum"].items().iter().any(|choice| !choices.contains(choice));

    (!choices.is_empty() && has_fewer_choices)
        || has_more("required", |name| name)
        || has_more("x-kubernetes-validations", |validation| &validation["rule"])
        || ["type", "format", "pattern"].iter().any(differs)
        || [KEEPS_UNKNOWN_FIELDS, "x-kubernetes-int-or-string", "nullable"].iter().any(loses)
        || ["maximum", "maxLength", "maxItems", "maxProperties"].iter().any(|key| tightens(key, f64::lt))
        || ["minimum", "minLength", "minItems", "minProperties"].iter().any(|key| tightens(key, f64::gt))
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
        assert_eq!(lack(crd("v1", fewer_choices)).unwrap(), "some values of spec.rules[].mode in v1");
    }

    #[test]
    fn so_does_a_new_rule_or_a_lost_subresource() {
        let plain = crd("v1", json!({"maxLength": 9}));
        for rule in [
            json!({"maxLength": 8}),
            json!({"required": ["a"]}),
            json!({"x-kubernetes-validations": [{"rule": "a"}]}),
        ] {
            let mut strict = plain.clone();
            json_patch::merge(
                &mut strict["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
                &rule,
            );
            assert_eq!(first_lack(&strict, &plain).unwrap(), "some values of spec in v1");
            assert_eq!([first_lack(&plain, &strict), first_lack(&strict, &strict)], [None, None]);
        }
        let mut with_status = plain.clone();
        with_status["spec"]["versions"][0]["subresources"] = json!({"status": {}});
        assert_eq!(first_lack(&plain, &with_status).unwrap(), "the status subresource of v1");
    }
}
