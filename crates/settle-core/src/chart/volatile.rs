//! Keeps the values that a chart generates anew on every render, such as passwords, certificates and their
//! checksums.
//!
//! Comparing two renders shows where those values are. The ones in the cluster then take their place, so that
//! the manifests come out as they did when the chart was installed.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::hooks::is_hook;
use crate::{
    Json, Object, ObjectId,
    pointer::{self, live_value},
};

/// A generated value is looked for inside others only if it has this length, since a shorter one could match
/// by chance.
const MIN_SEARCHED_LENGTH: usize = 5;

/// Two renders of one chart with the same inputs. An object has the same position in both.
pub struct Renders {
    first: Vec<Object>,
    second: Vec<Object>,
}

/// A text field whose value differs between the two renders.
struct GeneratedField {
    /// The position of its object in the renders.
    object: usize,
    pointer: String,
    /// Whether the manifest holds it in base64. The texts here are decoded.
    is_encoded: bool,
    /// Its value in the first and in the second render.
    texts: [String; 2],
    /// Its value in the cluster, if it has one.
    live: Option<String>,
}

impl Renders {
    /// Pairs up two renders. If an object's name is generated, it gets back the name that it had before,
    /// which is looked for among the `known` objects of the inventory.
    pub fn new(mut first: Vec<Object>, mut second: Vec<Object>, known: &[&ObjectId]) -> Self {
        if first.len() != second.len() {
            let counterpart =
                |object: &Object| second.iter().find(|other| other.id == object.id).unwrap_or(object).clone();
            second = first.iter().map(counterpart).collect();
        }
        for index in 0..first.len() {
            let first_name = first[index].id.name.clone();
            let second_name = second[index].id.name.clone();
            if first_name != second_name
                && let Some(earlier) = earlier_name(&first[index].id, &first, known)
            {
                rename(&mut first, &first_name, earlier);
                rename(&mut second, &second_name, earlier);
            }
        }
        Self { first, second }
    }

    /// Returns the objects that have generated values, with their positions. [`Self::with_live_values`] needs their
    /// live counterparts.
    pub fn affected(&self) -> impl Iterator<Item = (usize, &Object)> {
        self.first.iter().enumerate().filter(|(index, object)| object.body != self.second[*index].body)
    }

    /// Returns the first render, with each generated value replaced by the one in the cluster. `live` returns
    /// the live object for a position.
    pub fn with_live_values<'a>(mut self, live: impl Fn(usize) -> Option<&'a Value>) -> Vec<Object> {
        let mut fields = Vec::new();
        for (index, (object, other)) in self.first.iter_mut().zip(&self.second).enumerate() {
            let mut pointers = Vec::new();
            collect_differences(&object.body, &other.body, String::new(), &mut pointers);
            for pointer in pointers.into_iter().filter(|pointer| pointer != "/metadata/name") {
                if let Some(field) =
                    GeneratedField::new(index, &pointer, [&object.body, &other.body], live(index))
                {
                    fields.push(field);
                } else if let Some(live) = live(index)
                    && let Some(kept) = live_value(&pointer, &object.body, live)
                    && let Some(value) = object.body.pointer_mut(&pointer)
                {
                    // A value that is not text is taken from the cluster as a whole.
                    value.clone_from(kept);
                }
            }
        }
        // Shorter values come first, so that a password is resolved before the URL that contains it.
        fields.sort_by_key(|field| (field.texts[0].len(), field.live.is_none()));
        let mut resolved = resolve(&fields, |_| true);

        // Certificates fit only those of the same render, so if one must be new, all must.
        let is_pem = |field: &GeneratedField| field.texts[0].contains("-----BEGIN");
        let needs_new_certificate = fields
            .iter()
            .zip(&resolved)
            .any(|(field, value)| value.is_new && is_pem(field) && !is_hook(&self.first[field.object].body));
        if needs_new_certificate {
            resolved = resolve(&fields, |field| !is_pem(field));
        }

        for (field, Resolved { text, .. }) in fields.iter().zip(resolved) {
            if let Some(value) = self.first[field.object].body.pointer_mut(&field.pointer) {
                *value = Value::String(if field.is_encoded { BASE64_STANDARD.encode(text) } else { text });
            }
        }
        self.first
    }
}

impl GeneratedField {
    /// Reads the field at `pointer` from both renders and from the live object. Returns `None` if it is not text.
    fn new(object: usize, pointer: &str, bodies: [&Value; 2], live: Option<&Value>) -> Option<Self> {
        let is_secret = bodies[0]["kind"] == "Secret";
        let is_encoded = (is_secret && pointer.starts_with("/data/")) || pointer.ends_with("/caBundle");
        let text = |value: &Value, is_encoded: bool| match value.as_str()? {
            text if is_encoded => String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok(),
            text => Some(text.to_owned()),
        };
        let [one, other] = bodies.map(|body| text(body.pointer(pointer)?, is_encoded));
        let live = live.and_then(|live| match pointer.strip_prefix("/stringData").filter(|_| is_secret) {
            Some(key) => text(live["data"].pointer(key)?, true),
            None => text(live_value(pointer, bodies[0], live)?, is_encoded),
        });
        Some(Self { object, pointer: pointer.into(), is_encoded, texts: [one?, other?], live })
    }
}

/// Finds the name that an object with a generated name had before. That is a `known` one of the same kind,
/// length and prefix, which the chart does not render under that name now.
fn earlier_name<'a>(id: &ObjectId, rendered: &[Object], known: &[&'a ObjectId]) -> Option<&'a str> {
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

/// The text that a generated field is to be applied with.
struct Resolved {
    text: String,
    /// Whether it is newly generated, because the cluster has no value that may be kept.
    is_new: bool,
}

/// Chooses the text of each field. Values that were kept for earlier fields are put in first. A field that
/// still differs between the renders then gets its live value, if it has one and `may_keep` allows.
fn resolve(fields: &[GeneratedField], may_keep: impl Fn(&GeneratedField) -> bool) -> Vec<Resolved> {
    let mut kept: Vec<(&GeneratedField, String)> = Vec::new();
    let mut resolved = Vec::new();
    for field in fields {
        let [first, second] = [0, 1].map(|render| {
            let mut text = field.texts[render].clone();
            for (earlier, kept_text) in kept.iter().rev() {
                text = text.replace(&earlier.texts[render], kept_text);
            }
            text
        });
        if first == second {
            resolved.push(Resolved { text: first, is_new: false });
        } else if let Some(live) = &field.live
            && may_keep(field)
        {
            let text = merge_lines(&first, &second, live).unwrap_or_else(|| live.clone());
            if field.texts.iter().all(|text| text.len() >= MIN_SEARCHED_LENGTH) {
                kept.push((field, text.clone()));
            }
            resolved.push(Resolved { text, is_new: false });
        } else {
            resolved.push(Resolved { text: first, is_new: true });
        }
    }
    resolved
}

/// Merges a config file line by line, so that its ordinary settings can still change. A line that both
/// renders agree on stays, and a generated one is replaced by the live line with the same key. Returns `None`
/// if the lines cannot be matched up.
fn merge_lines(first: &str, second: &str, live: &str) -> Option<String> {
    if first.split('\n').count() != second.split('\n').count() {
        return None;
    }
    let mut merged = Vec::new();
    for (line, other) in first.split('\n').zip(second.split('\n')) {
        if line == other {
            merged.push(line);
            continue;
        }
        let common_prefix = line.char_indices().zip(other.chars()).take_while(|((_, a), b)| a == b);
        let ((separator, _), _) = common_prefix.filter(|(_, c)| matches!(c, ':' | '=')).last()?;
        let key = &line[..=separator];
        let candidates: Vec<&str> = live.split('\n').filter(|line| line.starts_with(key)).collect();
        let [only] = candidates[..] else { return None };
        merged.push(only);
    }
    Some(merged.join("\n"))
}

/// Adds to `found` a pointer to each value that differs. A list or a mapping whose shape differs counts as
/// one value, except near the top of the object.
fn collect_differences(one: &Value, other: &Value, at: String, found: &mut Vec<String>) {
    let is_near_top = at.len() <= "/metadata".len();
    match (one, other) {
        _ if one == other => {}
        (Value::Object(fields), Value::Object(others)) if is_near_top || fields.keys().eq(others.keys()) => {
            for (key, value) in fields {
                collect_differences(value, &other[key], pointer::child(&at, key), found);
            }
        }
        (Value::Array(items), _) if items.len() == other.items().len() => {
            for (index, item) in items.iter().enumerate() {
                collect_differences(item, &other[index], format!("{at}/{index}"), found);
            }
        }
        _ => found.push(at),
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
