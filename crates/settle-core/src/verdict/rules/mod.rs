//! Readiness rules that are written in YAML with CEL: the user's own, and the pack that ships for popular
//! operators.

mod pack;
mod rule;
mod spec;

use std::sync::Arc;

use rule::{Action, Rule, Selector};
use serde::Deserialize;
use serde_json::{Value, json};
pub(crate) use spec::RuleSpec;

use super::{context::Context, delegation, state::Verdict};
use crate::{
    Error, GroupKind, ObjectId, Result,
    yaml::{self, Lines},
};

/// The user's rules in order of precedence, and whether the pack applies. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct Rules {
    user: Arc<[Arc<Rule>]>,
    uses_pack: bool,
}

/// A rules file that has its list under the key `rules`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RulesFile {
    rules: Option<Vec<RuleSpec>>,
}

impl Default for Rules {
    fn default() -> Self {
        Self { user: Arc::default(), uses_pack: true }
    }
}

impl Rules {
    /// Parses a file with a list of rules, either bare or under `rules:`. Earlier rules take precedence.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self> {
        let documents = yaml::parse(file, bytes, usize::MAX)?;
        if documents.is_empty() {
            return Err(Error::input(format!("{file} is empty")));
        }
        documents.iter().try_fold(Self::default(), |earlier, document| {
            let (specs, pointer) = match &document.value {
                Value::Object(fields) if !fields.contains_key("kind") => {
                    (yaml::deserialize::<RulesFile>(document)?.rules.unwrap_or_default(), "/rules")
                }
                Value::Array(_) => (yaml::deserialize(document)?, ""),
                _ => {
                    return Err(Error::input("this is not a list of rules")
                        .at(&document.lines.locate(""))
                        .hint("each rule starts with `- kind:`"));
                }
            };
            Ok(earlier.overriding(Self::compile(&specs, &document.lines, pointer)?))
        })
    }

    /// Compiles a list of rules. `pointer` is the list's place in its document, so that errors can name a line.
    pub(crate) fn compile(specs: &[RuleSpec], lines: &Lines, pointer: &str) -> Result<Self> {
        let mut user = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            user.push(Arc::new(spec.compile(lines, &format!("{pointer}/{index}"))?));
        }
        Ok(Self { user: user.into(), uses_pack: true })
    }

    /// Returns these rules with the pack turned off.
    pub fn without_pack(self) -> Self {
        Self { uses_pack: false, ..self }
    }

    /// Returns these rules followed by those of `lower`. The pack stays off if either has turned it off.
    pub fn overriding(self, lower: Rules) -> Rules {
        Self {
            user: self.user.iter().chain(lower.user.iter()).cloned().collect(),
            uses_pack: self.uses_pack && lower.uses_pack,
        }
    }

    /// Adds a rule, ahead of all others, that lets one object pass as `unverified`. `kind` is `Kind` or
    /// `Kind.group`, in any case.
    pub fn waive(self, kind: &str, name: &str) -> Self {
        let selector = Selector { name: Some(name.into()), ..Selector::of_kind(kind) };
        let waiver = Arc::new(Rule { selector, when: None, action: Action::Waive(None) });
        Self { user: Arc::new([waiver]), uses_pack: true }.overriding(self)
    }

    fn applying_to(&self, kind: &GroupKind, object: &Value) -> impl Iterator<Item = &Arc<Rule>> {
        self.user.iter().filter(move |rule| rule.applies(kind, object))
    }

    /// Returns true if the first of the user's rules that applies to this object is a waiver.
    pub fn waives(&self, kind: &GroupKind, object: &Value) -> bool {
        self.applying_to(kind, object).next().is_some_and(|rule| rule.waives())
    }

    /// Returns true if a rule waives an object of which nothing is known but its id.
    pub fn waives_by_name(&self, id: &ObjectId) -> bool {
        self.waives(&id.kind, &json!({"metadata": {"name": id.name, "namespace": id.namespace}}))
    }

    /// Returns true if any of the user's rules could waive an object of this kind.
    pub fn may_waive(&self, kind: &GroupKind) -> bool {
        self.user.iter().any(|rule| rule.waives() && rule.selector.selects_kind(kind))
    }

    /// Returns the verdict of the first of the user's rules that gives one.
    pub(super) fn evaluate_user_rules(&self, kind: &GroupKind, object: &Value) -> Option<Verdict> {
        self.applying_to(kind, object).find_map(|rule| rule.evaluate(object))
    }

    pub(super) fn evaluate_pack(
        &self,
        kind: &GroupKind,
        object: &Value,
        context: &Context,
    ) -> Option<Verdict> {
        if !self.uses_pack {
            return None;
        }
        delegation::evaluate(kind, object, context).or_else(|| pack::evaluate(kind, object))
    }
}

#[cfg(test)]
mod tests;
