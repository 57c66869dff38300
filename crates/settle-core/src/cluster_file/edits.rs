//! Applies an addon's `exclude`, `patches` and `ignoreFields`, so that nobody has to fork an upstream manifest.

use serde::Deserialize;
use serde_json::Value;

use super::{
    addon::{Patch, Selector},
    file::ClusterFile,
    lenient::Short,
    merge::merge,
};
use crate::{Error, Json, Object, ObjectId, Result, event::Reporter, manifest, text::did_you_mean, yaml};

impl ClusterFile {
    /// Edits the objects of the addon at `index`, and checks that those which are left are fit to apply. An
    /// exclusion or a patch that selects nothing is an error, since it is most likely misspelt.
    pub fn edit(&self, index: usize, objects: &mut Vec<Object>, reporter: &Reporter) -> Result<()> {
        self.edit_objects(index, objects, true, reporter)
    }

    /// Edits some of an addon's objects, of which an exclusion or a patch may well select none.
    pub fn edit_some(&self, index: usize, objects: &mut Vec<Object>) -> Result<()> {
        self.edit_objects(index, objects, false, &Reporter::silent())
    }

    fn edit_objects(
        &self,
        index: usize,
        objects: &mut Vec<Object>,
        must_select: bool,
        reporter: &Reporter,
    ) -> Result<()> {
        let addon = &self.spec.addons[index];
        let namespace = addon.namespace.as_deref().unwrap_or("default");
        let locate =
            |field: &str, position: usize| self.locate(&format!("/spec/addons/{index}/{field}/{position}"));
        let require_match = |selector: &Selector, objects: &[Object]| {
            if !must_select || objects.iter().any(|object| selector.selects(object, namespace)) {
                return Ok(());
            }
            let names = objects.iter().map(|object| object.id.name.as_str());
            let hint = selector
                .name
                .as_ref()
                .and_then(|name| did_you_mean(name, names.filter(|other| other != name)));
            Err(Error::input(format!("this selects no object of addon `{}`", addon.name)).maybe_hint(hint))
        };

        for (position, Short(selector)) in addon.exclude.iter().enumerate() {
            require_match(selector, objects).map_err(|error| error.at(&locate("exclude", position)))?;
            objects.retain(|object| !selector.selects(object, namespace));
        }
        for (position, patch) in addon.patches.iter().enumerate() {
            let at_patch = |error: Error| error.at(&locate("patches", position));
            let (change, implied) = patch.read().map_err(at_patch)?;
            let selector = patch.target.as_ref().map_or(&implied, |Short(target)| target);
            require_match(selector, objects).map_err(at_patch)?;
            for object in objects.iter_mut().filter(|object| selector.selects(object, namespace)) {
                apply(&change, object).map_err(at_patch)?;
            }
        }
        objects.iter().try_for_each(manifest::check)?;
        for (position, Short(ignored)) in addon.ignore_fields.iter().enumerate() {
            let mut has_matched = false;
            for object in objects.iter_mut() {
                has_matched |= ignored.mark(object);
            }
            if !has_matched {
                let location = locate("ignoreFields", position);
                reporter.warn(format!("{location}: this names no field that the addon sets"));
            }
        }
        Ok(())
    }
}

impl Patch {
    /// Returns the patch as JSON, and a selector for the object that it names in its own `kind` and `metadata`.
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
        if !change.is_object() && !change.is_array() {
            return Err(Error::input("a patch is a mapping to merge, or a list of JSON patch operations"));
        }
        if self.target.is_none() && (implied.kind.is_none() || implied.name.is_none()) {
            return Err(Error::input("this patch has no `target`"));
        }
        Ok((change, implied))
    }
}

/// Applies a mapping as a merge, or a list as JSON patch operations.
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
