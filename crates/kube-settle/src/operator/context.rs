//! The state that the operator's controller and all of its workers share.

use std::sync::Arc;

use settle_core::event::Reporter;
use settle_kube::Client;

use super::{concurrency::ConcurrencyLimit, metrics::Metrics, settings::Settings};

/// What a replica of the operator works with once it has become the leader.
pub(super) struct Operator {
    pub(super) settings: Settings,
    /// The client for the cluster that holds the Cluster resources. It sends writes only while this replica leads.
    pub(super) client: Client,
    pub(super) concurrency_limit: ConcurrencyLimit,
    pub(super) metrics: Arc<Metrics>,
    pub(super) reporter: Reporter,
}
