//! Chooses one of a cluster file's environments, and turns the file into that of this one cluster.

use serde_json::{Value, json};

use crate::{
    Error, Json, Result,
    text::{DNS_LABEL_RULE, did_you_mean, is_dns_label},
    yaml::Document,
};

pub(super) const ENVIRONMENTS: &str = "/spec/environments";

/// Returns the names of the file's environments.
pub(super) fn names(document: &Document) -> Vec<&str> {
    document.value["spec"]["environments"].fields().map(|(name, _)| name.as_str()).collect()
}

/// Fails unless the choice fits the file: one of its environments if it has any, and otherwise none.
pub(super) fn check_choice(document: &Document, chosen: Option<&str>) -> Result<()> {
    let names = names(document);
    if let Some(name) = names.iter().find(|name| !is_dns_label(name)) {
        return Err(Error::input(format!("`{name}` cannot be the name of an environment"))
            .at(&document.lines.locate(&format!("{ENVIRONMENTS}/{name}")))
            .hint(DNS_LABEL_RULE));
    }
    let listed = names.join(", ");
    let error = match chosen {
        None if names.is_empty() => return Ok(()),
        Some(name) if names.contains(&name) => return Ok(()),
        None => Error::input(format!("this file has environments: {listed}")).hint("choose one with --env"),
        Some(_) if names.is_empty() => Error::input("this file has no environments").hint("leave out --env"),
        Some(name) => Error::input(format!("there is no environment `{name}`; this file has {listed}"))
            .maybe_hint(did_you_mean(name, names)),
    };
    Err(error.at(&document.lines.locate(ENVIRONMENTS)))
}

/// Fails if an environment overrides an addon that the file lacks, or gives values to one that is no chart.
pub(super) fn check_addons(Document { value, lines, .. }: &Document) -> Result<()> {
    let addons = value["spec"]["addons"].items();
    for (environment, overrides) in value["spec"]["environments"].fields() {
        for (name, changes) in overrides["addons"].fields() {
            let location = lines.locate(&format!("{ENVIRONMENTS}/{environment}/addons/{name}"));
            let Some(addon) = addons.iter().find(|addon| addon["name"] == **name) else {
                let hint = did_you_mean(name, addons.iter().map(|addon| addon["name"].text()));
                return Err(Error::input(format!("there is no addon `{name}`"))
                    .at(&location)
                    .maybe_hint(hint));
            };
            let has_values = !changes["values"].is_null() || !changes["valuesFiles"].is_null();
            if has_values && !addon["helm"].is_object() {
                return Err(Error::input(format!("addon `{name}` has no `helm`, and so takes no values"))
                    .at(&location)
                    .hint("use `patches` or `variables`"));
            }
        }
    }
    Ok(())
}

/// Puts what the environment says in place of the rest of the file, and adds its name to the cluster's. Each value keeps its
/// line. A chart's values are left for Helm to merge. The document must have the form of a cluster file.
pub(super) fn apply(Document { value, lines, .. }: &mut Document, environment: &str) {
    let from = format!("{ENVIRONMENTS}/{environment}");
    let overrides = value["spec"]["environments"][environment].take();
    value["metadata"]["name"] = format!("{}-{environment}", value["metadata"]["name"].text()).into();

    let spec = &mut value["spec"];
    if overrides["provider"].get("existing").is_some() || overrides["provider"] == "existing" {
        // These describe a cluster that Settle makes, and would be refused for one that exists.
        spec["version"] = Value::Null;
        spec["pools"] = Value::Null;
    }
    for field in ["provider", "version", "pools", "inventoryNamespace"] {
        if !overrides[field].is_null() {
            spec[field] = overrides[field].clone();
            lines.copy(&format!("{from}/{field}"), &format!("/spec/{field}"));
        }
    }
    let addons = spec.get_mut("addons").and_then(Value::as_array_mut);
    for (index, addon) in addons.into_iter().flatten().enumerate() {
        let changes = &overrides["addons"][addon["name"].text()];
        let from = format!("{from}/addons/{}", addon["name"].text());
        if changes["enabled"].is_boolean() {
            addon["enabled"] = changes["enabled"].clone();
        }
        for (position, patch) in changes["patches"].items().iter().enumerate() {
            let appended = append(&mut addon["patches"], patch);
            lines.copy(
                &format!("{from}/patches/{position}"),
                &format!("/spec/addons/{index}/patches/{appended}"),
            );
        }
    }
}

/// Adds an item to a list that may be missing, and returns its position.
fn append(list: &mut Value, item: &Value) -> usize {
    let position = list.items().len();
    *list = json!([list.items(), std::slice::from_ref(item)].concat());
    position
}
