//! Readiness rules kept as data: the user's, and the pack for popular operators.

mod entry;
mod pack;
mod rule;

use std::sync::Arc;

pub(crate) use entry::RuleSpec;
use rule::{Action, Rule, Selector};
use serde::Deserialize;
use serde_json::Value;

use super::Verdict;
use crate::{
    Error, GroupKind, Result,
    cluster_file::explain,
    yaml::{self, Lines},
};

/// The user's rules in order of precedence, and whether the pack applies. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Rules {
    user: Arc<[Arc<Rule>]>,
    uses_pack: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    rules: Option<Vec<RuleSpec>>,
}

impl Default for Rules {
    fn default() -> Self {
        Self { user: Arc::default(), uses_pack: true }
    }
}

impl Rules {
    /// Reads a list of rules, bare or under `rules:`.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self> {
        let documents = yaml::parse(file, bytes, usize::MAX)?;
        if documents.is_empty() {
            return Err(Error::input(format!("{file} is empty")));
        }
        documents.iter().try_fold(Self::default(), |earlier, document| {
            let (entries, pointer) = match &document.value {
                Value::Object(fields) if !fields.contains_key("kind") => {
                    (explain::deserialize::<File>(document)?.rules.unwrap_or_default(), "/rules")
                }
                Value::Array(_) => (explain::deserialize(document)?, ""),
                _ => {
                    return Err(Error::input("this is not a list of rules")
                        .at(&document.lines.locate(""))
                        .hint("each rule starts with `- kind:`"));
                }
            };
            Ok(earlier.overriding(Self::compile(&entries, &document.lines, pointer)?))
        })
    }

    /// `pointer` is where the list is in its document.
    pub(crate) fn compile(entries: &[RuleSpec], lines: &Lines, pointer: &str) -> Result<Self> {
        let compile =
            |(index, entry): (usize, &RuleSpec)| entry.compile(lines, &format!("{pointer}/{index}"));
        let user = entries.iter().enumerate().map(|entry| compile(entry).map(Arc::new));
        Ok(Self { user: user.collect::<Result<_>>()?, uses_pack: true })
    }

    pub fn without_pack(self) -> Self {
        Self { uses_pack: false, ..self }
    }

    /// These rules, then `lower`'s. The pack stays off if either turned it off.
    pub fn overriding(self, lower: Rules) -> Rules {
        Self {
            user: self.user.iter().chain(lower.user.iter()).cloned().collect(),
            uses_pack: self.uses_pack && lower.uses_pack,
        }
    }

    /// Lets an object pass as `unverified`, ahead of every rule. `kind` is `Kind` or `Kind.group`, in any case.
    pub fn waive(self, kind: &str, name: &str) -> Self {
        let selector = Selector { name: Some(name.into()), ..Selector::of_kind(kind) };
        let waiver = Arc::new(Rule { selector, when: None, action: Action::Waive(None) });
        Self { user: Arc::new([waiver]), uses_pack: true }.overriding(self)
    }

    fn selecting(&self, kind: &GroupKind, object: &Value) -> impl Iterator<Item = &Arc<Rule>> {
        self.user.iter().filter(move |rule| rule.applies(kind, object))
    }

    pub fn waives(&self, kind: &GroupKind, object: &Value) -> bool {
        self.selecting(kind, object).next().is_some_and(|rule| rule.waives())
    }

    pub(super) fn by_user(&self, kind: &GroupKind, object: &Value) -> Option<Verdict> {
        self.selecting(kind, object).find_map(|rule| rule.evaluate(object))
    }

    pub(super) fn by_pack(&self, kind: &GroupKind, object: &Value) -> Option<Verdict> {
        self.uses_pack.then(|| pack::evaluate(kind, object))?
    }
}

#[cfg(test)]
mod tests;
