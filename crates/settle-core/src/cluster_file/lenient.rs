//! Deserializers for the fields that people may write in more than one way.

use std::{borrow::Cow, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};
use serde_json::Value;

use crate::{lifecycle::Version, text::parse_duration};

/// Deserializes an optional Kubernetes version from text.
pub(super) fn version<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Version>, D::Error> {
    let read = |text: String| {
        Version::parse(&text)
            .ok_or_else(|| serde::de::Error::custom(format!("`{text}` is not a version such as 1.34.3")))
    };
    Option::deserialize(from)?.map(read).transpose()
}

/// Deserializes null as the default value, so that `local:` can stand for `local: {}`.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// Deserializes an optional duration. It takes a number as well as text, because YAML reads a bare `0` as one.
pub(super) fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let read = |value: Value| parse_duration(&value.as_str().map_or_else(|| value.to_string(), Into::into));
    Option::deserialize(from)?.map(read).transpose().map_err(serde::de::Error::custom)
}

/// A mapping that may also be written as a single string, which sets its main field.
#[derive(Debug, Clone)]
pub struct Short<T>(pub T);

impl<'de, T: DeserializeOwned + From<String>> Deserialize<'de> for Short<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::String(text) => Ok(Self(text.into())),
            mapping @ Value::Object(_) => T::deserialize(mapping).map(Self).map_err(de::Error::custom),
            _ => Err(de::Error::custom("expected text or a mapping")),
        }
    }
}

impl<T: JsonSchema> JsonSchema for Short<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Short{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<T>()]})
    }
}
