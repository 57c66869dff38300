//! What counts as ready, as far as the user can choose.

use std::{path::PathBuf, time::Duration};

use settle_core::{
    Error, Object, ObjectId, Problem, Result,
    text::count,
    verdict::{self, Context, Rules, Verdict},
};

/// The user's choices about readiness, from the command line and the cluster file together.
#[derive(Clone, Default)]
pub struct ReadinessPolicy {
    /// How long everything must be ready without a break.
    pub stable_for: Option<Duration>,
    /// How long a new container without a readiness probe must stay up, if not for the default time.
    pub min_uptime: Option<Duration>,
    /// An unverified object fails the run, unless it is waived.
    pub strict: bool,
    pub rules: Rules,
    pub waivers: Vec<Waiver>,
    /// The names of webhooks, or of their configurations, that nothing waits for.
    pub skipped_webhooks: Vec<String>,
    /// On simulated nodes, whatever only a running pod could serve is left out and called unverified.
    pub rehearse: bool,
    /// The folder to save nodes, pods, events and logs in if the run fails.
    pub diagnostics: Option<PathBuf>,
}

/// An object that the user does not want to wait for, from `--waive KIND/NAME`.
#[derive(Debug, Clone)]
pub struct Waiver {
    /// The kind as the user typed it, which may be a short name such as `svc`.
    pub kind: String,
    pub name: String,
}

impl ReadinessPolicy {
    /// Returns the rules with the waivers added. `resolve` returns the kind that a word such as `svc` stands for.
    pub fn rules_with_waivers(&self, resolve: impl Fn(&str) -> Option<String>) -> Rules {
        let mut rules = self.rules.clone();
        for Waiver { kind, name } in &self.waivers {
            rules = rules.waive(resolve(kind).as_ref().unwrap_or(kind), name);
        }
        rules
    }

    /// Returns an error that names the verdicts which `--strict` refuses, if it is set and there are any.
    pub fn check_strict<'a>(
        &self,
        verdicts: impl Iterator<Item = (&'a ObjectId, &'a Verdict)>,
    ) -> Result<()> {
        let problems: Vec<Problem> = verdicts
            .filter(|(_, verdict)| self.strict && verdict.fails_strict())
            .map(|(id, verdict)| Problem::new(id.clone(), None, verdict.reason.clone()))
            .collect();
        Error::failed(format!("--strict refuses {}", count(problems.len(), "unverified object")))
            .hint("give its kind a rule with --rules, or pass --waive KIND/NAME")
            .unless_empty(problems)
    }

    /// Returns true if a flag or a rule waives this object of the input.
    pub(crate) fn waives(&self, object: &Object) -> bool {
        verdict::evaluate(&object.body, &Context::default(), &self.rules_with_waivers(|_| None)).is_waived
    }
}
