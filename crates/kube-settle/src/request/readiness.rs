//! What counts as ready, as far as the user can choose.

use std::{path::PathBuf, time::Duration};

use settle_core::{Error, Result, cluster_file::ClusterFile, verdict::Rules};
use settle_engine::{ClusterRequirements, ReadinessPolicy, Waiver};

/// Says what counts as ready. Each field is the command-line flag of the same name.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Readiness {
    /// How long everything must be ready without a break.
    pub stable_for: Option<Duration>,
    /// How long a new container without a readiness probe must stay up. The default is five seconds.
    pub min_uptime: Option<Duration>,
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
    /// Evaluate custom resources without the rules that ship with Settle.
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

impl Readiness {
    /// Reads the files of rules, and returns these settings together with those of a cluster file.
    pub(crate) fn policy(&self, file: Option<&ClusterFile>) -> Result<ReadinessPolicy> {
        let mut rules = file.map(|file| file.rules.clone()).unwrap_or_default();
        for path in self.rules.iter().rev() {
            let source = settle_sources::read_file(path)?;
            rules = Rules::parse(&source.name, &source.bytes)?.overriding(rules);
        }
        Ok(ReadinessPolicy {
            stable_for: self.stable_for.or(file.and_then(|file| file.stable_for)),
            min_uptime: self.min_uptime.or(file.and_then(|file| file.min_uptime)),
            strict: self.strict,
            rules: if self.no_rule_pack { rules.without_pack() } else { rules },
            waivers: self.waive.iter().map(|text| parse_waiver(text)).collect::<Result<_>>()?,
            skipped_webhooks: self.skip_webhooks.clone(),
            rehearse: self.rehearse,
            diagnostics: self.diagnostics.clone(),
        })
    }

    /// Returns what the counts of nodes and servers ask of the cluster, or `None` if no count is given.
    pub(crate) fn required_counts(&self) -> Option<ClusterRequirements> {
        let Self { nodes, control_planes, api_servers, .. } = *self;
        let has_a_count = nodes.is_some() || control_planes.is_some() || api_servers.is_some();
        has_a_count.then(|| ClusterRequirements {
            nodes,
            control_planes,
            api_servers,
            ..ClusterRequirements::default()
        })
    }

    /// Returns what a whole cluster must have, including `kube-system`.
    pub(crate) fn whole_cluster(&self) -> ClusterRequirements {
        ClusterRequirements { system_workloads: true, ..self.required_counts().unwrap_or_default() }
    }
}

fn parse_waiver(text: &str) -> Result<Waiver> {
    match text.split_once('/') {
        Some((kind, name)) if !kind.is_empty() && !name.is_empty() => {
            Ok(Waiver { kind: kind.into(), name: name.into() })
        }
        _ => {
            Err(Error::input(format!("cannot waive `{text}`"))
                .hint("write KIND/NAME, such as service/ingress"))
        }
    }
}
