//! A compiled rule: which objects it selects, and what verdict it gives them.

use serde_json::Value;

use crate::{
    GroupKind, Json,
    verdict::{
        conventions,
        expression::Expression,
        state::{State, Verdict},
        status::{UNOBSERVED, is_secret, is_stale},
    },
};

/// A readiness rule whose expressions have been compiled.
#[derive(Debug)]
pub(super) struct Rule {
    pub(super) selector: Selector,
    /// The rule applies only to objects for which this is true. Without it, the rule applies to every object of its
    /// kind.
    pub(super) when: Option<Expression>,
    pub(super) action: Action,
}

/// Chooses the objects that a rule is for. A field that is `None` matches anything, as does the kind `*`. The
/// group `*.a.io` matches every group under `a.io`.
#[derive(Debug)]
pub(super) struct Selector {
    pub(super) kind: String,
    pub(super) group: Option<String>,
    pub(super) name: Option<String>,
    pub(super) namespace: Option<String>,
}

/// What a rule does with the objects that it applies to.
#[derive(Debug)]
pub(super) enum Action {
    /// Lets them pass as unverified, with the user's note on why.
    Waive(Option<String>),
    Evaluate(Tests),
}

/// The expressions of a rule. `failed` is tried first, then `pending`, then `ready`.
#[derive(Debug)]
pub(super) struct Tests {
    pub(super) ready: Option<Expression>,
    pub(super) pending: Option<Expression>,
    pub(super) failed: Option<Expression>,
    pub(super) reason: Option<Expression>,
}

impl Selector {
    /// Returns the selector for all objects of `Kind` or `Kind.group`.
    pub(super) fn of_kind(text: &str) -> Self {
        let (kind, group) = text.split_once('.').map_or((text, None), |(kind, group)| (kind, Some(group)));
        Self { kind: kind.into(), group: group.map(Into::into), name: None, namespace: None }
    }

    pub(super) fn selects_kind(&self, kind: &GroupKind) -> bool {
        (self.kind == "*" || self.kind.eq_ignore_ascii_case(&kind.kind))
            && self.group.as_ref().is_none_or(|group| match group.strip_prefix('*') {
                Some(suffix) => kind.group.ends_with(suffix),
                None => group.eq_ignore_ascii_case(&kind.group),
            })
    }

    pub(super) fn selects(&self, kind: &GroupKind, object: &Value) -> bool {
        self.selects_kind(kind)
            && self.name.as_ref().is_none_or(|name| name == object.name())
            && self.namespace.as_ref().is_none_or(|namespace| namespace == object.namespace())
    }
}

impl Rule {
    /// Returns true if the rule selects this object and its `when` is true. An error in `when` counts as false.
    pub(super) fn applies(&self, kind: &GroupKind, object: &Value) -> bool {
        self.selector.selects(kind, object)
            && self.when.as_ref().is_none_or(|when| when.holds(object) == Ok(true))
    }

    pub(super) fn waives(&self) -> bool {
        matches!(self.action, Action::Waive(_))
    }

    /// Returns the rule's verdict, or `None` to leave the object to the next rule.
    pub(super) fn evaluate(&self, object: &Value) -> Option<Verdict> {
        match &self.action {
            Action::Waive(note) => Some(Verdict::waived(note.as_deref())),
            Action::Evaluate(tests) => tests.evaluate(object),
        }
    }
}

impl Tests {
    fn evaluate(&self, object: &Value) -> Option<Verdict> {
        let is_outdated = |test: &Expression| test.reads_stale(object);
        if is_stale(object, &object["status"]) || self.ready.iter().chain(&self.pending).any(is_outdated) {
            return Some(Verdict::pending(UNOBSERVED));
        }
        if let Some(test) = &self.failed
            && !is_outdated(test)
            && test.holds(object) == Ok(true)
        {
            return Some(Verdict::failed(
                self.reason_not_ready(object, format!("`{}` is true", test.source())),
            ));
        }
        for (test, passing) in [(&self.pending, false), (&self.ready, true)] {
            let Some(test) = test else { continue };
            let finding = match test.holds(object) {
                Ok(holds) if holds == passing => continue,
                Ok(holds) => format!("`{}` is {holds}", test.source()),
                Err(cause) => format!("`{}` has no answer: {cause}", test.source()),
            };
            return Some(Verdict::pending(self.reason_not_ready(object, finding)));
        }
        self.ready
            .as_ref()
            .map(|_| Verdict::ready(self.reason(object).unwrap_or_else(|| "meets its rule".into())))
    }

    /// Evaluates the rule's `reason`, except for a Secret, whose values it could reveal.
    fn reason(&self, object: &Value) -> Option<String> {
        if is_secret(object) { None } else { self.reason.as_ref()?.text(object) }
    }

    /// Explains why an object is not ready. It prefers the rule's `reason`, then what the controller has put
    /// in the status, and last the `finding` of the test.
    fn reason_not_ready(&self, object: &Value, finding: String) -> String {
        let expects_status = || self.ready.iter().chain(&self.pending).any(Expression::reads_status);
        self.reason(object).unwrap_or_else(|| match conventions::read(object) {
            Some(Verdict { state: State::Pending | State::Failed, reason, .. }) => reason,
            None if object["status"].fields().next().is_none() && expects_status() => {
                conventions::NO_STATUS_YET.into()
            }
            _ => finding,
        })
    }
}
