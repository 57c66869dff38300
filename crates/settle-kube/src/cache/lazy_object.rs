//! An object that can be held as JSON text, which takes about a fifth of the memory, and is decoded when it is read.

use std::{borrow::Cow, ops::Deref, sync::OnceLock};

use serde_json::Value;
use settle_core::Json;

/// An object's namespace and name.
pub type Key = (String, String);

/// Dereferences to the object. It then stays decoded until its store compacts it again.
#[derive(Debug)]
pub struct LazyObject {
    // A store compares these four without decoding the object.
    pub(super) key: Key,
    pub(super) uid: Box<str>,
    pub(super) generation: i64,
    pub(super) version: Box<str>,
    /// At least one of these two is set.
    text: Option<Box<str>>,
    decoded: OnceLock<Value>,
}

impl LazyObject {
    /// Returns the object, without keeping it decoded. This suits a caller that reads many objects once each.
    pub fn peek(&self) -> Cow<'_, Value> {
        self.decoded.get().map_or_else(|| Cow::Owned(self.decode()), Cow::Borrowed)
    }

    /// Keeps only the text.
    pub(super) fn compact(&mut self) {
        if let Some(decoded) = self.decoded.take() {
            self.text.get_or_insert_with(|| decoded.to_string().as_str().into());
        }
    }

    fn decode(&self) -> Value {
        serde_json::from_str(self.text.as_deref().unwrap_or_default())
            .expect("the text was written from a value that had itself been decoded from JSON")
    }
}

impl From<Value> for LazyObject {
    fn from(object: Value) -> Self {
        Self {
            key: (object.namespace().into(), object.name().into()),
            uid: object.uid().into(),
            generation: object["metadata"]["generation"].int(),
            version: object["metadata"]["resourceVersion"].text().into(),
            text: None,
            decoded: object.into(),
        }
    }
}

impl Deref for LazyObject {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.decoded.get_or_init(|| self.decode())
    }
}
