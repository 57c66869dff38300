//! Chooses for how long, and for what, a run demands readiness without a break.

use std::time::Duration;

use settle_kube::{Client, evidence};

use crate::{
    options::{RunMode, RunOptions},
    wait::{StabilityScope, StabilityWindow},
};

/// How long a cluster must be ready without a break, unless the user says otherwise.
const CLUSTER_STABILITY_WINDOW: Duration = Duration::from_secs(5);
/// How much of an API server's uptime is taken to have gone on starting, and so does not count as stable.
const API_SERVER_STARTUP_TIME: Duration = Duration::from_secs(5);

/// Returns the stability window of a run. One that the user asks for covers everything. The default covers only the
/// cluster, and only if the cluster is checked.
pub(super) async fn stability_window(
    client: &Client,
    mode: RunMode,
    options: &RunOptions,
) -> StabilityWindow {
    if !matches!(mode, RunMode::ApplyAndWait | RunMode::Wait) {
        return StabilityWindow::none();
    }
    match options.policy.stable_for {
        Some(length) => StabilityWindow::new(length, StabilityScope::Everything),
        None if options.cluster.is_some() => {
            let uptime = evidence::uptime(client).await.unwrap_or_default();
            let scope =
                StabilityScope::Cluster { api_server_uptime: uptime.saturating_sub(API_SERVER_STARTUP_TIME) };
            StabilityWindow::new(CLUSTER_STABILITY_WINDOW, scope)
        }
        None => StabilityWindow::none(),
    }
}
