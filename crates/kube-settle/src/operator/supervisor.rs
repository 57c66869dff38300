//! Keeps a panic in one resource's worker from affecting any other resource.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use serde_json::Value;
use tokio::{sync::watch, time::sleep};

use super::reconcile::requeue_backoff;

/// The two things that a supervisor needs from a worker.
pub(super) trait Supervised {
    /// Works on the resource in `latest` until the sender of that channel is dropped.
    fn run(&self, latest: watch::Receiver<Value>) -> impl Future<Output = ()> + Send;

    /// Makes it known that the work on this resource has panicked.
    fn report_panic(&self, resource: &Value) -> impl Future<Output = ()> + Send;
}

/// Runs a worker, and restarts it with backoff whenever it panics. A new generation of the resource ends the wait early,
/// because it may no longer cause the panic.
pub(super) async fn supervise(worker: impl Supervised, mut latest: watch::Receiver<Value>) {
    let mut backoff = requeue_backoff();
    while AssertUnwindSafe(worker.run(latest.clone())).catch_unwind().await.is_err() {
        let resource = latest.borrow_and_update().clone();
        let report_and_wait = async {
            // The report reads the same resource, so it may panic too.
            let _ = AssertUnwindSafe(worker.report_panic(&resource)).catch_unwind().await;
            sleep(backoff.pause()).await;
        };
        tokio::select! {
            () = report_and_wait => {}
            received = latest.changed() => {
                if received.is_err() {
                    return;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;
    use tokio::{sync::mpsc, time::Instant};

    use super::*;

    /// A worker that panics unless its resource is the string `mended`. It panics while it reports that, too.
    struct Fragile(mpsc::UnboundedSender<&'static str>);

    impl Supervised for Fragile {
        async fn run(&self, mut latest: watch::Receiver<Value>) {
            assert!(*latest.borrow_and_update() == "mended");
            self.0.send("working").unwrap();
            while latest.changed().await.is_ok() {}
        }

        async fn report_panic(&self, _: &Value) {
            self.0.send("panicked").unwrap();
            panic!("the report has a bug as well");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_worker_that_panics_is_reported_and_restarted_with_backoff() {
        let (log, mut logged) = mpsc::unbounded_channel();
        let (resource, latest) = watch::channel(json!("broken"));
        let supervisor = tokio::spawn(supervise(Fragile(log), latest));

        let started = Instant::now();
        for _ in 0..6 {
            assert_eq!(logged.recv().await, Some("panicked"));
        }
        assert!(started.elapsed() >= Duration::from_secs(15), "{:?}", started.elapsed());

        let mended = Instant::now();
        resource.send_replace(json!("mended"));
        assert_eq!(logged.recv().await, Some("working"));
        assert_eq!(mended.elapsed(), Duration::ZERO);

        drop(resource);
        supervisor.await.unwrap();
    }
}
