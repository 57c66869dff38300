//! What counts as ready, as far as the user can choose.

use std::{path::PathBuf, time::Duration};

use settle_core::{
    Error, Object, ObjectId, Problem, Result,
    cluster_file::ClusterFile,
    text::count,
    verdict::{self, Context, Rules, Verdict},
};

use crate::engine::ClusterRequirements;

/// How a run judges. Each field is the command-line flag of the same name.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Readiness {
    /// How long everything must be ready without a break.
    pub stable_for: Option<Duration>,
    /// At least this many nodes must be ready.
    pub nodes: Option<usize>,
    /// At least this many control-plane nodes must be ready.
    pub control_planes: Option<usize>,
    /// At least this many API servers must be alive.
    pub api_servers: Option<usize>,
    /// Fail if an object ends `unverified`, unless it is waived.
    pub strict: bool,
    /// Files of rules. The first rule that fits an object decides.
    pub rules: Vec<PathBuf>,
    /// Judge custom resources without the rules that ship with Settle.
    pub no_rule_pack: bool,
    /// Objects not to wait for, each as `KIND/NAME`.
    pub waive: Vec<String>,
    /// Webhooks or their configurations, by name, that nothing is to wait for.
    pub skip_webhooks: Vec<String>,
    /// On simulated nodes, leave out what only a running pod could serve, and call it `unverified`.
    pub rehearse: bool,
    /// A folder to save nodes, pods, events and logs in, if the run fails.
    pub diagnostics: Option<PathBuf>,
}

/// A [`Readiness`] with its files read, and what the cluster file adds.
#[derive(Default)]
pub(crate) struct ReadinessPolicy {
    pub(crate) stable_for: Option<Duration>,
    pub(crate) strict: bool,
    pub(crate) diagnostics: Option<PathBuf>,
    pub(crate) skipped_webhooks: Vec<String>,
    pub(crate) rehearse: bool,
    rules: Rules,
    pub(crate) waived: Vec<(String, String)>,
}

impl Readiness {
    pub(crate) fn policy(&self, file: Option<&ClusterFile>) -> Result<ReadinessPolicy> {
        let mut rules = file.map(|file| file.rules.clone()).unwrap_or_default();
        for path in self.rules.iter().rev() {
            let source = settle_sources::read_file(path)?;
            rules = Rules::parse(&source.name, &source.bytes)?.overriding(rules);
        }
        let waived = self.waive.iter().map(|text| match text.split_once('/') {
            Some((kind, name)) if !kind.is_empty() && !name.is_empty() => Ok((kind.into(), name.into())),
            _ => Err(Error::input(format!("cannot waive `{text}`"))
                .hint("write KIND/NAME, such as service/ingress")),
        });
        Ok(ReadinessPolicy {
            stable_for: self.stable_for.or(file.and_then(|file| file.stable_for)),
            strict: self.strict,
            skipped_webhooks: self.skip_webhooks.clone(),
            rehearse: self.rehearse,
            diagnostics: self.diagnostics.clone(),
            rules: if self.no_rule_pack { rules.without_pack() } else { rules },
            waived: waived.collect::<Result<_>>()?,
        })
    }

    /// The check on the cluster that the counts ask for, if any is given.
    pub(crate) fn counts(&self) -> Option<ClusterRequirements> {
        let Self { nodes, control_planes, api_servers, .. } = *self;
        nodes.or(control_planes).or(api_servers).map(|_| ClusterRequirements {
            nodes,
            control_planes,
            api_servers,
            ..ClusterRequirements::default()
        })
    }

    /// The check on a whole cluster, whose provider has asked for `nodes`.
    pub(crate) fn whole_cluster(&self, nodes: Option<usize>) -> ClusterRequirements {
        ClusterRequirements {
            nodes: self.nodes.or(nodes),
            system_workloads: true,
            ..self.counts().unwrap_or_default()
        }
    }
}

impl ReadinessPolicy {
    pub(crate) fn waives(&self, object: &Object) -> bool {
        verdict::evaluate(&object.body, &Context::default(), &self.rules(|_| None)).is_waived
    }

    /// `resolve` gives the kind that a word such as `svc` stands for.
    pub(crate) fn rules(&self, resolve: impl Fn(&str) -> Option<String>) -> Rules {
        let waive = |rules: Rules, (kind, name): &(String, String)| {
            rules.waive(resolve(kind).as_ref().unwrap_or(kind), name)
        };
        self.waived.iter().fold(self.rules.clone(), waive)
    }
}

/// The error of `--strict`, if there are any of these objects.
pub(crate) fn refuse_unverified<'a>(
    objects: impl Iterator<Item = (&'a ObjectId, &'a Verdict)>,
) -> Result<()> {
    let problems: Vec<Problem> =
        objects.map(|(id, verdict)| Problem::new(id.clone(), None, verdict.reason.clone())).collect();
    let error = Error::failed(format!("--strict refuses {}", count(problems.len(), "unverified object")));
    error.hint("give its kind a rule with --rules, or pass --waive KIND/NAME").unless_empty(problems)
}
