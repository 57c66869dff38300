//! A rule as it is written in a cluster file, a rules file or the pack, and its compilation.

use schemars::JsonSchema;
use serde::Deserialize;

use super::rule::{Action, Rule, Selector, Tests};
use crate::{Error, Result, verdict::expression::Expression, yaml::Lines};

/// A rule that says when the objects of a kind are ready, or that they need not be waited for.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Rule")]
pub(crate) struct RuleSpec {
    /// The kind that the rule is for, as `Kind` or `Kind.group` in any case, or `*` for all kinds.
    kind: String,
    /// Limits the rule to an API group. `''` is the core group, and `*.example.com` is every group under that.
    group: Option<String>,
    /// Limits the rule to objects with this name.
    name: Option<String>,
    /// Limits the rule to objects in this namespace.
    namespace: Option<String>,
    /// Limits the rule to objects for which this expression is true.
    when: Option<Source>,
    /// The object is ready if this expression is true, and pending if not. Without it, the next rule decides.
    ready: Option<Source>,
    /// The object is pending unless this expression is false. It is checked before `ready`.
    pending: Option<Source>,
    /// The run fails at once if this expression is true. Use it only where waiting cannot help.
    failed: Option<Source>,
    /// An expression for the text that is shown beside the verdict. With `waive`, it is plain text.
    reason: Option<String>,
    /// Lets the object pass as `unverified`, whatever its state.
    #[serde(default)]
    waive: bool,
}

/// A CEL expression, such as `status.phase == 'Running'`. A bare `true` or `false` is accepted too.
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

    /// Checks the rule and compiles its expressions. `pointer` is its place in its document, so that errors
    /// can name a line.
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
            return Err(error("waive", "a rule with `waive` cannot also have conditions")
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
        Ok(Rule { selector, when, action: Action::Evaluate(tests) })
    }
}
