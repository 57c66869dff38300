//! Gives each object its real namespace, and makes sure that no object is defined twice.

use std::{collections::HashMap, mem, sync::Arc};

use serde_json::Value;

use super::addon::Addon;
use crate::{Error, GroupKind, Object, ObjectId, Result, kinds};

/// Moves the objects out of the addons into one list, with their namespaces resolved. An exact duplicate is
/// dropped, and a differing one is an error.
pub fn resolve(
    addons: &mut [Addon],
    is_namespaced: impl Fn(&GroupKind) -> Option<bool>,
) -> Result<Vec<Object>> {
    let defined: HashMap<GroupKind, bool> = (addons.iter().flat_map(|addon| &addon.objects))
        .filter(|object| object.id.kind.pair() == kinds::CRD)
        .map(|crd| (kinds::defined_by(&crd.body), crd.body["spec"]["scope"] != "Cluster"))
        .collect();

    let mut objects: Vec<Object> = Vec::new();
    let mut seen: HashMap<ObjectId, usize> = HashMap::new();
    for addon in addons {
        let name: Arc<str> = addon.name.as_str().into();
        for mut object in mem::take(&mut addon.objects) {
            let kind = &object.id.kind;
            let namespaced = (defined.get(kind).copied())
                .or_else(|| is_namespaced(kind))
                .or_else(|| kinds::built_in_is_namespaced(kind));
            // An unknown kind counts as namespaced for now. Its scope is looked up again once the cluster serves it.
            set_namespace(&mut object, addon, namespaced.unwrap_or(true))?;
            object.addon = name.clone();

            match seen.get(&object.id).map(|&index| &objects[index]) {
                Some(first) if first.body == object.body => {}
                Some(first) => {
                    return Err(Error::input(format!("{} is defined twice, differently", object.id))
                        .at(&object.location)
                        .details([format!("the other definition is at {}", first.location)]));
                }
                None => {
                    seen.insert(object.id.clone(), objects.len());
                    objects.push(object);
                }
            }
        }
    }
    Ok(objects)
}

/// Clears the namespace of a cluster-scoped object, and gives the addon's to a namespaced one that has none.
fn set_namespace(object: &mut Object, addon: &Addon, namespaced: bool) -> Result<()> {
    let id = &mut object.id;
    if !namespaced {
        id.namespace.clear();
    } else if id.namespace.is_empty() {
        id.namespace.clone_from(&addon.namespace);
    } else if addon.enforce_namespace && id.namespace != addon.namespace {
        return Err(Error::input(format!("{id} does not match --namespace {}", addon.namespace))
            .at(&object.location)
            .hint("leave out --namespace to apply objects that name their own"));
    }
    if !id.namespace.is_empty() {
        object.body["metadata"]["namespace"] = Value::from(id.namespace.as_str());
    } else if let Some(metadata) = object.body["metadata"].as_object_mut() {
        metadata.remove("namespace");
    }
    Ok(())
}
