//! A rule as it is written, in a cluster file, a rules file or the pack.

use schemars::JsonSchema;
use serde::Deserialize;

use super::rule::{Action, Rule, Selector, Tests};
use crate::{Error, Result, verdict::Expression, yaml::Lines};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Rule")]
pub(crate) struct RuleSpec {
    kind: String,
    group: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    when: Option<Source>,
    ready: Option<Source>,
    pending: Option<Source>,
    failed: Option<Source>,
    reason: Option<String>,
    #[serde(default)]
    waive: bool,
}

/// YAML reads the expression `true` as a boolean.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a CEL expression")]
#[schemars(rename = "Expression")]
enum Source {
    Text(String),
    Constant(bool),
}

impl RuleSpec {
    pub(super) fn selector(&self) -> Selector {
        let mut selector = Selector::of_kind(&self.kind);
        selector.group = self.group.clone().or(selector.group);
        Selector { name: self.name.clone(), namespace: self.namespace.clone(), ..selector }
    }

    /// `pointer` is where the entry is in its document.
    pub(super) fn compile(&self, lines: &Lines, pointer: &str) -> Result<Rule> {
        let error = |field: &str, message: &str| {
            Error::input(message).at(&lines.locate(&format!("{pointer}/{field}")))
        };
        let selector = self.selector();
        if selector.kind != "*"
            && (selector.kind.is_empty() || !selector.kind.chars().all(char::is_alphanumeric))
        {
            return Err(error("kind", &format!("`{}` is not a kind", self.kind))
                .hint("write `Kind` or `Kind.group`, and put an object's name under `name`"));
        }
        if self.kind.contains('.') && self.group.is_some() {
            return Err(error("group", "`kind` already names a group").hint("remove one of the two"));
        }
        if let Some((group, _)) = selector.group.as_deref().and_then(|group| group.split_once('/')) {
            return Err(error("group", "a rule's group has no version").hint(format!("write `{group}`")));
        }
        let has_tests = self.ready.is_some() || self.pending.is_some() || self.failed.is_some();
        if self.waive && has_tests {
            return Err(error("waive", "a rule that waives cannot also judge")
                .hint("remove `waive`, or `ready`, `pending` and `failed`"));
        }
        if !self.waive && !has_tests {
            return Err(error("kind", &format!("the rule for `{}` says nothing", self.kind))
                .hint("add `ready`, `pending`, `failed` or `waive: true`"));
        }
        let compile = |field: &str, source: &str| {
            let example = match field {
                "reason" => "`reason` is an expression too, such as: status.message",
                _ => "an expression looks like: status.phase == 'Running'",
            };
            Expression::compile(source)
                .map_err(|cause| error(field, &format!("`{field}` is not valid CEL: {cause}")).hint(example))
        };
        let test = |field, source: &Option<Source>| match source {
            None => Ok(None),
            Some(Source::Text(text)) => compile(field, text).map(Some),
            Some(Source::Constant(constant)) => compile(field, &constant.to_string()).map(Some),
        };
        let when = test("when", &self.when)?;
        if self.waive {
            return Ok(Rule { selector, when, action: Action::Waive(self.reason.clone()) });
        }
        let tests = Tests {
            ready: test("ready", &self.ready)?,
            pending: test("pending", &self.pending)?,
            failed: test("failed", &self.failed)?,
            reason: self.reason.as_deref().map(|source| compile("reason", source)).transpose()?,
        };
        Ok(Rule { selector, when, action: Action::Judge(tests) })
    }
}
