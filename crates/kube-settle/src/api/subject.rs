//! Reads and renders the input of `settle plan` and `settle template`, which may be manifests, a chart or a cluster file.

use settle_core::{
    Bundle, Error, Result, event::Reporter, inventory::Set, lifecycle::ChangeKind,
    saved_plan::ClusterFilePlan,
};
use settle_engine::Deadline;
use settle_kube::Client;
use settle_providers::Observation;
use settle_sources::{ManifestFile, Purpose};

use super::{
    chart::NamedChart,
    manifests::{ClusterRequestFor, Manifests, decode_selected},
};
use crate::{
    cluster::{ManagedCluster, parse_file},
    request::{Apply, Converge},
};

/// The objects to plan for, and the cluster to compare them with if there is one.
#[derive(Default)]
pub(super) struct Subject {
    pub(super) bundle: Bundle,
    pub(super) set: Option<Set>,
    pub(super) client: Option<Client>,
    pub(super) cluster_file: Option<ClusterFileSubject>,
}

/// What a cluster file has beside its objects.
pub(super) struct ClusterFileSubject {
    pub(super) plan: ClusterFilePlan,
    /// The cluster is stopped, so the addons have not been rendered.
    pub(super) is_stopped: bool,
    pub(super) has_charts: bool,
    pub(super) has_simulated_nodes: bool,
    /// Why the addons that `--only` leaves out could not be read. That matters only if there is something to prune.
    pub(super) error_in_other_addons: Option<Error>,
}

impl Subject {
    /// With `is_offline`, no cluster is asked. The changes that a cluster file's cluster itself needs are reported as events.
    pub(super) async fn read(
        request: &Apply,
        is_offline: bool,
        cluster_request_for: ClusterRequestFor<'_>,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<Self> {
        let manifests = Manifests::from(request);
        let connect = async || match is_offline {
            true => manifests.stray_flags.check(reporter).map(|()| None),
            false => manifests.connect(deadline, reporter).await.map(Some),
        };
        if let Some(chart) = &request.chart {
            let client = connect().await?;
            let chart = NamedChart::read(request, chart, client.as_ref(), deadline, reporter).await?;
            let bundle = chart.render(reporter).await?;
            return Ok(Self { bundle, set: Some(chart.set), client, cluster_file: None });
        }
        let sources = manifests.read(deadline, reporter).await?;
        if let Some(path) = settle_sources::cluster_file(&sources)? {
            if request.selector.is_some() {
                return Err(
                    Error::input("-l is not for a cluster file").hint("use --only, or an addon's `exclude`")
                );
            }
            let converge = Converge { adopt: request.adopt, ..cluster_request_for(path)? };
            return Self::of_cluster_file(&converge, &sources[0], is_offline, deadline, reporter).await;
        }
        let objects = decode_selected(request, sources, reporter)?;
        let client = connect().await?;
        let addon = manifests.addon(objects, client.as_ref())?;
        let set = request.name.as_ref().map(|name| Set::named(name, &addon.namespace)).transpose()?;
        Ok(Self { bundle: addon.into(), set, client, cluster_file: None })
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.cluster_file.as_ref().is_some_and(|file| file.is_stopped)
    }

    async fn of_cluster_file(
        request: &Converge,
        source: &ManifestFile,
        is_offline: bool,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<Self> {
        let file = parse_file(request, source, reporter)?;
        let mut cluster = ManagedCluster::new(request, &file, reporter)?;
        cluster.deadline = deadline;
        let sources = cluster.read_sources().await?;
        let observation = if is_offline { Observation::default() } else { cluster.observe().await? };
        if let Some(operation) = &observation.busy {
            reporter.warn(format!("{operation}, so this may not be all"));
        }
        let operations: Vec<String> = observation.changes.iter().map(ToString::to_string).collect();
        for operation in &operations {
            reporter.operation(operation.clone());
        }
        let needs_start = observation.changes.first().is_some_and(|change| change.kind == ChangeKind::Start);
        let mut of_file = ClusterFileSubject {
            plan: cluster.plan_to_save(&sources, operations),
            is_stopped: observation.exists && needs_start,
            has_charts: sources.has_charts(),
            has_simulated_nodes: cluster.provider.has_simulated_nodes(),
            error_in_other_addons: None,
        };
        if of_file.is_stopped {
            reporter.warn("the addons can be compared only once the cluster runs");
            return Ok(Self { cluster_file: Some(of_file), ..Self::default() });
        }

        let client = if observation.exists { Some(cluster.connect().await?) } else { None };
        let mut bundle =
            cluster.render(&sources, client.as_ref(), Purpose::to_apply(request.adopt), reporter).await?;
        if let Some(client) = client.as_ref().filter(|_| !request.only.is_empty()) {
            match cluster.other_addons(client).await {
                Ok(addons) => bundle.other_addons = Some(addons),
                Err(error) => of_file.error_in_other_addons = Some(error),
            }
        }
        Ok(Self { bundle, set: Some(cluster.set()), client, cluster_file: Some(of_file) })
    }
}
