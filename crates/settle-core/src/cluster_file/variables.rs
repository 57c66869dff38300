//! Says where the variables of a cluster file get their values.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    Error, Json, Result,
    yaml::{self, Document, Variables},
};

/// The values that come from outside the file.
#[derive(Clone, Copy)]
pub struct OuterVariables<'a> {
    /// Those of `--set`, which override the file's own.
    pub given: Variables<'a>,
    /// Those of the process's environment, which the file's own override.
    pub ambient: Variables<'a>,
}

impl OuterVariables<'_> {
    pub const NONE: Self = Self { given: &|_| None, ambient: &|_| None };
}

/// The values that the file itself gives. One that refers to a variable which is not set holds the error about that.
#[derive(Debug, Default)]
pub struct OwnVariables(BTreeMap<String, Result<String>>);

impl OwnVariables {
    pub fn look_up(&self, name: &str, outer: OuterVariables<'_>) -> Option<String> {
        (outer.given)(name).or_else(|| match self.0.get(name) {
            Some(value) => value.clone().ok(),
            None => (outer.ambient)(name),
        })
    }

    /// Adds those in the mapping at `pointer`, in place of any earlier ones of the same names.
    pub(super) fn add(&mut self, document: &Document, pointer: &str) -> Result<()> {
        for (name, value) in document.value.pointer(pointer).into_iter().flat_map(Json::fields) {
            let at = format!("{pointer}/{name}");
            let refuse = |why: String| Error::input(why).at(&document.lines.locate(&at));
            if !yaml::is_variable_name(name) {
                return Err(refuse(format!("`{name}` cannot be the name of a variable"))
                    .hint("use letters, digits and `_`"));
            }
            let text = match value {
                Value::String(text) => text.clone(),
                _ if value.is_boolean() || value.is_i64() => value.to_string(),
                _ => {
                    return Err(
                        refuse(format!("the variable {name} must be text")).hint("put the value in quotes")
                    );
                }
            };
            let unset = document.unset.iter().find(|(pointer, _)| *pointer == at);
            self.0.insert(name.clone(), unset.map_or(Ok(text), |(_, error)| Err(error.clone())));
        }
        Ok(())
    }

    /// Fails if one has no value, and none is `given` in its place.
    pub(super) fn check(&self, given: Variables<'_>) -> Result<()> {
        let mut needed = self.0.iter().filter(|(name, _)| given(name).is_none());
        needed.try_for_each(|(_, value)| value.clone().map(drop))
    }
}
