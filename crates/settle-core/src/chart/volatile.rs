//! Values that a chart makes up anew at each render: passwords, certificates, checksums of those.
//!
//! Two renders show where they are. The values in the cluster then take their place, so that the manifests
//! come out as they did the first time.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::hooks::is_hook;
use crate::{
    Json, Object, ObjectId,
    pointer::{self, live_value},
};

/// A shorter value could be found inside others by chance.
const SHORTEST: usize = 5;

/// One chart, rendered twice.
pub struct Renders {
    first: Vec<Object>,
    second: Vec<Object>,
}

struct Field {
    object: usize,
    pointer: String,
    is_encoded: bool,
    /// As the first and the second render have it, and as the cluster does.
    texts: [String; 2],
    live: Option<String>,
}

impl Renders {
    /// A random name becomes the one among `known` that starts alike and is not otherwise rendered.
    pub fn new(mut first: Vec<Object>, mut second: Vec<Object>, known: &[&ObjectId]) -> Self {
        if first.len() != second.len() {
            let counterpart =
                |object: &Object| second.iter().find(|other| other.id == object.id).unwrap_or(object).clone();
            second = first.iter().map(counterpart).collect();
        }
        for index in 0..first.len() {
            let (one, other) = (first[index].id.clone(), second[index].id.name.clone());
            let stem = one.name.rsplit_once('-').map_or("", |(stem, _)| stem);
            let is_earlier = |id: &&&ObjectId| {
                id.kind == one.kind
                    && id.name.len() == one.name.len()
                    && id.name.starts_with(stem)
                    && !first.iter().any(|object| (&object.id.kind, &object.id.name) == (&id.kind, &id.name))
            };
            if let Some(earlier) = known.iter().filter(|_| one.name != other).find(is_earlier) {
                for (objects, name) in [(&mut first, &one.name), (&mut second, &other)] {
                    for object in objects.iter_mut() {
                        replace_everywhere(&mut object.body, name, &earlier.name);
                        object.id = ObjectId::of(&object.body);
                    }
                }
            }
        }
        Self { first, second }
    }

    /// The objects that have such values, by position.
    pub fn affected(&self) -> impl Iterator<Item = (usize, &Object)> {
        self.first.iter().enumerate().filter(|(index, object)| object.body != self.second[*index].body)
    }

    /// The first render, with the values of the objects that `live` gives by position.
    pub fn settle<'a>(mut self, live: impl Fn(usize) -> Option<&'a Value>) -> Vec<Object> {
        let mut fields = Vec::new();
        for (index, (object, other)) in self.first.iter_mut().zip(&self.second).enumerate() {
            let mut pointers = Vec::new();
            differences(&object.body, &other.body, String::new(), &mut pointers);
            for pointer in pointers.into_iter().filter(|pointer| pointer != "/metadata/name") {
                match Field::new(index, &pointer, [&object.body, &other.body], live(index)) {
                    Some(field) => fields.push(field),
                    None => {
                        let now =
                            live(index).and_then(|live| live_value(&pointer, &object.body, live)).cloned();
                        object
                            .body
                            .pointer_mut(&pointer)
                            .zip(now)
                            .into_iter()
                            .for_each(|(value, now)| *value = now);
                    }
                }
            }
        }
        // A password comes before the URL that holds it.
        fields.sort_by_key(|field| (field.texts[0].len(), field.live.is_none()));
        let (mut texts, fresh) = resolve(&fields, |_| true);
        // Certificates fit only those of the same render, so if one must be new, all must.
        let is_pem = |field: &Field| field.texts[0].contains("-----BEGIN");
        if fresh
            .iter()
            .any(|index| is_pem(&fields[*index]) && !is_hook(&self.first[fields[*index].object].body))
        {
            texts = resolve(&fields, |field| !is_pem(field)).0;
        }
        for (field, text) in fields.iter().zip(texts) {
            let value = self.first[field.object].body.pointer_mut(&field.pointer);
            value.into_iter().for_each(|value| {
                *value = if field.is_encoded { BASE64_STANDARD.encode(&text) } else { text.clone() }.into()
            });
        }
        self.first
    }
}

impl Field {
    /// `None` for a value that is not text, which is then kept as a whole.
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

/// The text for each field, and the positions of those that stay as rendered for want of a live value.
fn resolve(fields: &[Field], may_keep: impl Fn(&Field) -> bool) -> (Vec<String>, BTreeSet<usize>) {
    let (mut kept, mut texts, mut fresh): (Vec<(&Field, String)>, _, _) =
        (Vec::new(), Vec::new(), BTreeSet::new());
    for (index, field) in fields.iter().enumerate() {
        let [one, other] = [0, 1].map(|render| {
            kept.iter().rev().fold(field.texts[render].clone(), |text, (known, live)| {
                text.replace(&known.texts[render], live)
            })
        });
        texts.push(match field.live.as_ref().filter(|_| may_keep(field)) {
            _ if one == other => one,
            Some(live) => {
                let text = merge_lines(&one, &other, live).unwrap_or_else(|| live.clone());
                kept.extend(
                    field.texts.iter().all(|text| text.len() >= SHORTEST).then(|| (field, text.clone())),
                );
                text
            }
            None => {
                fresh.insert(index);
                one
            }
        });
    }
    (texts, fresh)
}

/// For a config file: its settings as rendered, and each random one as the live line with the same key has it.
fn merge_lines(one: &str, other: &str, live: &str) -> Option<String> {
    let line = |(one, other): (&str, &str)| {
        if one == other {
            return Some(one.to_owned());
        }
        let shared =
            one.char_indices().zip(other.chars()).take_while(|((_, a), b)| a == b).map(|(pair, _)| pair);
        let (end, _) = shared.filter(|(_, c)| matches!(c, ':' | '=')).last()?;
        let mut candidates = live.split('\n').filter(|line| line.starts_with(&one[..=end]));
        candidates.next().filter(|_| candidates.next().is_none()).map(Into::into)
    };
    let lines: Option<Vec<String>> = one.split('\n').zip(other.split('\n')).map(line).collect();
    lines.filter(|_| one.split('\n').count() == other.split('\n').count()).map(|lines| lines.join("\n"))
}

fn differences(one: &Value, other: &Value, pointer: String, found: &mut Vec<String>) {
    match (one, other) {
        _ if one == other => {}
        (Value::Object(fields), Value::Object(others))
            if fields.keys().eq(others.keys()) || pointer.len() <= "/metadata".len() =>
        {
            fields.iter().for_each(|(key, value)| {
                differences(value, &other[key], pointer::child(&pointer, key), found)
            });
        }
        (Value::Array(items), _) if items.len() == other.items().len() => {
            items.iter().enumerate().for_each(|(index, item)| {
                differences(item, &other[index], format!("{pointer}/{index}"), found)
            });
        }
        _ => found.push(pointer),
    }
}

fn replace_everywhere(value: &mut Value, old: &str, new: &str) {
    match value {
        Value::String(text) if text == old => *text = new.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_everywhere(item, old, new)),
        Value::Object(fields) => fields.values_mut().for_each(|field| replace_everywhere(field, old, new)),
        _ => {}
    }
}
