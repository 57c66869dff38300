//! `exclude`, `patches` and `ignoreFields`, so that nobody has to fork an upstream manifest.

use serde::Deserialize;
use serde_json::Value;

use super::{
    ClusterFile, Short,
    addon::{Patch, Selector},
};
use crate::{Error, Json, Object, ObjectId, Result, event::Reporter, manifest, text::did_you_mean, yaml};

/// Lists are merged by the first of these that tells their items apart. Other lists are replaced.
const MERGE_KEYS: [&str; 4] = ["mountPath", "containerPort", "port", "name"];
const DIRECTIVE: &str = "$patch";

impl ClusterFile {
    /// Edits the objects of the addon at `index`, and checks what is left. An entry that selects nothing is an
    /// error, since it is most likely misspelt.
    pub fn edit(&self, index: usize, objects: &mut Vec<Object>, reporter: &Reporter) -> Result<()> {
        let addon = &self.spec.addons[index];
        let (home, at) = (addon.namespace.as_deref().unwrap_or("default"), |field: &str, position: usize| {
            self.locate(&format!("/spec/addons/{index}/{field}/{position}"))
        });
        let unmatched = |selector: &Selector, objects: &[Object]| {
            let names = selector.name.as_ref().and_then(|name| {
                did_you_mean(
                    name,
                    objects.iter().map(|object| object.id.name.as_str()).filter(|other| other != name),
                )
            });
            Error::input(format!("this selects no object of addon `{}`", addon.name)).maybe_hint(names)
        };
        for (position, Short(selector)) in addon.exclude.iter().enumerate() {
            if objects.extract_if(.., |object| selector.selects(object, home)).count() == 0 {
                return Err(unmatched(selector, objects).at(&at("exclude", position)));
            }
        }
        for (position, patch) in addon.patches.iter().enumerate() {
            let place = |error: Error| error.at(&at("patches", position));
            let (change, implied) = patch.read().map_err(place)?;
            let selector = patch.target.as_ref().map_or(&implied, |Short(target)| target);
            if !objects.iter().any(|object| selector.selects(object, home)) {
                return Err(place(unmatched(selector, objects)));
            }
            objects
                .iter_mut()
                .filter(|object| selector.selects(object, home))
                .try_for_each(|object| apply(&change, object))
                .map_err(place)?;
        }
        objects.iter().try_for_each(manifest::check)?;
        for (position, Short(ignored)) in addon.ignore_fields.iter().enumerate() {
            if objects.iter_mut().map(|object| ignored.mark(object)).filter(|is_marked| *is_marked).count()
                == 0
            {
                reporter.warn(format!(
                    "{}: this names no field that the addon sets",
                    at("ignoreFields", position)
                ));
            }
        }
        Ok(())
    }
}

impl Patch {
    /// The change, and the object that it names itself.
    fn read(&self) -> Result<(Value, Selector)> {
        let change = match &self.patch {
            Value::String(text) => yaml::parse("the patch", text.as_bytes(), 0)?
                .pop()
                .map(|document| document.value)
                .unwrap_or_default(),
            change => change.clone(),
        };
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let implied = Selector {
            group: None,
            kind: given(change["kind"].text()),
            namespace: given(change.namespace()),
            name: given(change.name()),
        };
        match &change {
            Value::Object(_) | Value::Array(_)
                if self.target.is_some() || (implied.kind.is_some() && implied.name.is_some()) =>
            {
                Ok((change, implied))
            }
            Value::Object(_) | Value::Array(_) => Err(Error::input("this patch has no `target`")),
            _ => Err(Error::input("a patch is a mapping to merge, or a list of JSON patch operations")),
        }
    }
}

fn apply(change: &Value, object: &mut Object) -> Result<()> {
    if change.is_object() {
        merge(&mut object.body, change);
    } else {
        let operations = json_patch::Patch::deserialize(change)
            .map_err(|error| Error::input(format!("this is not a JSON patch: {error}")))?;
        json_patch::patch(&mut object.body, &operations)
            .map_err(|error| Error::input(format!("cannot patch {}: {error}", object.id.short())))?;
    }
    if !object.body.is_object() {
        return Err(
            Error::input(format!("this patch leaves nothing of {}", object.id.short())).hint("use `exclude`")
        );
    }
    object.id = ObjectId::of(&object.body);
    Ok(())
}

/// A JSON merge patch, but for lists of named items and the directives `$patch: delete` and `$patch: replace`.
pub fn merge(target: &mut Value, change: &Value) {
    if change[DIRECTIVE] == "delete" {
        return *target = Value::Null;
    }
    let has_key = |key: &&&str| {
        let tells_apart = |items: &[Value]| {
            items.iter().enumerate().all(|(index, item)| {
                !item[**key].is_null() && items[..index].iter().all(|other| other[**key] != item[**key])
            })
        };
        !change.items().is_empty() && tells_apart(change.items()) && tells_apart(target.items())
    };
    match (change, MERGE_KEYS.iter().find(has_key)) {
        (Value::Object(changes), _) => {
            let mut fields = target
                .as_object_mut()
                .map(std::mem::take)
                .filter(|_| change[DIRECTIVE] != "replace")
                .unwrap_or_default();
            for (key, change) in changes.iter().filter(|(key, _)| *key != DIRECTIVE) {
                let mut field = fields.remove(key).unwrap_or_default();
                merge(&mut field, change);
                fields.extend((!field.is_null()).then(|| (key.clone(), field)));
            }
            *target = fields.into();
        }
        (Value::Array(changes), Some(key)) => {
            let mut items = target.as_array_mut().map(std::mem::take).unwrap_or_default();
            for change in changes {
                let position = items.iter().position(|item| item[key] == change[key]).unwrap_or(items.len());
                items.resize(items.len().max(position + 1), Value::Null);
                merge(&mut items[position], change);
            }
            *target = items.into_iter().filter(|item| !item.is_null()).collect();
        }
        _ => target.clone_from(change),
    }
}
