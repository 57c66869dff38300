//! Follows the log of one container, and reports it without the values of Secrets.

use std::sync::Arc;

use settle_core::{ObjectId, event::Reporter, mask::Mask};
use settle_kube::{Client, evidence, log_stream};

/// One run of a container. A container that restarts is a new one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Container {
    pub(super) pod: ObjectId,
    pub(super) pod_uid: String,
    pub(super) name: String,
    pub(super) restarts: i64,
}

pub(crate) struct LogTask {
    pub(super) container: Container,
    /// The Secrets that its pod reads.
    pub(super) secrets: Vec<ObjectId>,
    /// This hides the Secrets of the run's input.
    pub(super) input_mask: Arc<Mask>,
    pub(super) reporter: Reporter,
}

impl LogTask {
    /// Returns once the log has ended, or cannot be read.
    pub(crate) async fn run(self, client: &Client) -> Container {
        let Container { pod, name, .. } = &self.container;
        let obstacle = match evidence::complete_mask(client, &self.secrets).await {
            Ok(mut mask) => {
                mask.extend(&self.input_mask);
                let report = |lines: &str| self.reporter.log(pod, name, mask.text(lines));
                log_stream::follow(client, pod, name, report).await.err()
            }
            Err(error) => Some(format!("it could not be masked: {}", error.message)),
        };
        if let Some(reason) = obstacle {
            self.reporter.note(format!("the log of {pod}, container {name}, is not shown in full: {reason}"));
        }
        self.container
    }
}
