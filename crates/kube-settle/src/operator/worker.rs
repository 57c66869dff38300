//! The loop that looks after one Cluster resource. It reconciles the resource, requeues it as the outcome demands, and
//! starts afresh whenever the resource or one of its inputs changes.

use std::{pin::pin, sync::Arc, time::Duration};

use serde_json::Value;
use settle_core::{Error, Result};
use settle_engine::Interrupt;
use tokio::{sync::watch, time::timeout};

use super::{
    context::Operator,
    inputs::Inputs,
    reconcile::{Reconcile, Requeue, cancel, requeue_backoff},
    supervisor::Supervised,
};
use crate::request::Converge;

/// How long a reconcile may run before it has to give way to others that are waiting. The time doubles whenever it was
/// not enough.
const FIRST_TIME_SLICE: Duration = Duration::from_secs(10);
/// The time slice of a reconcile stops doubling at this length.
const MAX_TIME_SLICE: Duration = Duration::from_secs(160);

/// The reason why a worker stops working on one version of its resource.
#[derive(PartialEq)]
enum Change {
    /// The resource has a new generation, or a ConfigMap or Secret that it names has new data.
    Updated,
    /// The resource is gone, or the operator is stopping.
    Closed,
}

/// The worker for one resource.
pub(super) struct Worker {
    pub(super) operator: Arc<Operator>,
}

impl Supervised for Worker {
    async fn run(&self, latest: watch::Receiver<Value>) {
        keep_reconciled(&self.operator, latest).await;
    }

    /// Counts the panic, and records it in the resource's status as a failed reconcile. The panic's own message goes only
    /// to standard error, because more people may read a status.
    async fn report_panic(&self, resource: &Value) {
        self.operator.metrics.worker_panics.inc();
        let error =
            Error::failed("Settle has a bug: its work on this resource panicked, and will be restarted")
                .hint("the operator's log says where");
        let reconcile = Reconcile { operator: &self.operator, resource, interrupt: &Interrupt::default() };
        Box::pin(reconcile.run(Err(error), FIRST_TIME_SLICE)).await;
    }
}

/// Keeps the resource in `latest` reconciled, until the sender of that channel is dropped.
async fn keep_reconciled(operator: &Operator, mut latest: watch::Receiver<Value>) {
    loop {
        let resource = latest.borrow_and_update().clone();
        let mut inputs = Inputs::watch(&operator.client, &resource).await;
        let folder = tempfile::tempdir();
        let request = match &folder {
            Ok(folder) => inputs.request(&resource, &operator.settings, folder.path()),
            Err(error) => Err(Error::failed(format!("cannot make a temporary folder: {error}"))),
        };
        let next_change = async {
            tokio::select! {
                received = latest.changed() => if received.is_ok() { Change::Updated } else { Change::Closed },
                () = inputs.changed() => Change::Updated,
            }
        };
        if reconcile_until(next_change, operator, &resource, request).await == Change::Closed {
            return;
        }
    }
}

/// Reconciles and requeues one version of a resource until `next_change` resolves, and returns that change. If `request`
/// is an error, each reconcile records it in the resource's status.
async fn reconcile_until(
    next_change: impl Future<Output = Change>,
    operator: &Operator,
    resource: &Value,
    request: Result<Converge>,
) -> Change {
    let mut next_change = pin!(next_change);
    let mut backoff = requeue_backoff();
    let mut time_slice = FIRST_TIME_SLICE;
    loop {
        // An interrupt cannot be lowered once it is raised, so each reconcile has its own.
        let interrupt = Interrupt::default();
        let request = request.clone().map(|request| Converge { interrupt: interrupt.clone(), ..request });
        let reconcile = Reconcile { operator, resource, interrupt: &interrupt };
        let mut running = Box::pin(reconcile.run(request, time_slice));
        let requeue = tokio::select! {
            requeue = &mut running => requeue,
            change = &mut next_change => {
                cancel(running, &interrupt).await;
                return change;
            }
        };
        tracing::debug!(?requeue, "the reconcile has ended");
        let delay = match requeue {
            Requeue::WithLongerTimeSlice => {
                time_slice = MAX_TIME_SLICE.min(time_slice * 2);
                Duration::ZERO
            }
            Requeue::Immediately => {
                backoff = requeue_backoff();
                time_slice = FIRST_TIME_SLICE;
                Duration::ZERO
            }
            Requeue::AfterBackoff => backoff.pause(),
            Requeue::OnChange => return next_change.await,
        };
        if let Ok(change) = timeout(delay, &mut next_change).await {
            return change;
        }
    }
}
