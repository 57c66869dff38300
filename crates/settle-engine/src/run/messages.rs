//! What passes between a run and the outside world.

use std::time::Duration;

use settle_kube::{
    Discovery, ListQuery,
    cache::{StoreId, StoreUpdate},
};

use crate::{
    apply::{Errand, WriteRequest, WriteResult},
    checks::{CheckResult, CheckTask},
    diagnose::{DiagnosisResult, EvidenceRequest},
    logs::{Container, LogTask},
    webhooks::{ProbeReport, ProbeTask},
};

/// I/O that a run needs done. Each kind of request but the last is answered by the [`Input`] in the same position.
pub(crate) enum Request {
    /// List and watch these objects for as long as the run lasts.
    Watch(StoreId, ListQuery),
    Write(Box<WriteRequest>),
    Probe(Box<ProbeTask>),
    Check(Box<CheckTask>),
    /// After a pause, ask again which kinds the cluster serves.
    Discover {
        pause: Duration,
    },
    FetchEvidence(EvidenceRequest),
    FollowLog(Box<LogTask>),
    /// Ask the API server how long it has been running.
    ReadUptime,
    /// This has no answer. The run sees its effect through its watches.
    Errand(Errand),
}

/// Something that has happened, and that a run must take in.
pub(crate) enum Input {
    Watched(Vec<(StoreId, StoreUpdate)>),
    Written(Box<WriteResult>),
    Probed(ProbeReport),
    Checked(CheckResult),
    /// This holds `None` if discovery failed.
    Discovered(Option<Discovery>),
    Diagnosed(DiagnosisResult),
    LogEnded(Container),
    /// This holds `None` if this user may not read it.
    Uptime(Option<Duration>),
    /// The API server has gone away, has come back, or has become ready.
    HealthChanged,
    Tick,
}
