//! Gives an object whose name is generated the name that it had before.

use serde_json::Value;

use crate::{Object, ObjectId};

/// Renames each object whose name differs between two renders, if one of the `known` objects can be its earlier self. An
/// object has the same position in both renders.
pub(super) fn restore(first: &mut [Object], second: &mut [Object], known: &[ObjectId]) {
    for index in 0..first.len() {
        let first_name = first[index].id.name.clone();
        let second_name = second[index].id.name.clone();
        if first_name != second_name
            && let Some(earlier) = earlier_name(&first[index].id, first, known)
        {
            rename(first, &first_name, earlier);
            rename(second, &second_name, earlier);
        }
    }
}

/// Finds a `known` object of the same kind, length and prefix, which the chart does not render under that name now.
fn earlier_name<'a>(id: &ObjectId, rendered: &[Object], known: &'a [ObjectId]) -> Option<&'a str> {
    let prefix = id.name.rsplit_once('-').map_or("", |(prefix, _)| prefix);
    let is_rendered = |other: &ObjectId| {
        rendered.iter().any(|object| object.id.kind == other.kind && object.id.name == other.name)
    };
    let earlier = known.iter().find(|other| {
        other.kind == id.kind
            && other.name.len() == id.name.len()
            && other.name.starts_with(prefix)
            && !is_rendered(other)
    })?;
    Some(&earlier.name)
}

/// Renames an object, along with every reference to it in `objects`.
fn rename(objects: &mut [Object], old: &str, new: &str) {
    for object in objects {
        replace_everywhere(&mut object.body, old, new);
        object.id = ObjectId::of(&object.body);
    }
}

/// Replaces every string within `value` that equals `old`.
fn replace_everywhere(value: &mut Value, old: &str, new: &str) {
    match value {
        Value::String(text) if text == old => *text = new.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_everywhere(item, old, new)),
        Value::Object(fields) => fields.values_mut().for_each(|field| replace_everywhere(field, old, new)),
        _ => {}
    }
}
