//! Turns findings into causes that can be shown, by fetching their logs and masking the values of Secrets.

use settle_core::{Cause, ObjectId, diagnosis::Finding};
use settle_kube::{Client, evidence};

/// How many lines from the end of a container's log are shown.
const LOG_LINES: usize = 5;
/// Longer lines are cut to this many characters.
const MAX_LINE_LENGTH: usize = 300;

/// The findings about one object, whose logs and Secrets have yet to be read.
pub(crate) struct EvidenceRequest {
    pub(super) id: ObjectId,
    pub(super) findings: Vec<Finding>,
}

/// The causes of one object's trouble, with their logs and without any secret value.
pub(crate) struct DiagnosisResult {
    pub(super) id: ObjectId,
    pub(super) causes: Vec<Cause>,
}

impl EvidenceRequest {
    pub(crate) async fn run(self, client: &Client) -> DiagnosisResult {
        let secrets: Vec<&ObjectId> = self.findings.iter().flat_map(|finding| &finding.secrets).collect();
        let mask = evidence::mask(client, secrets).await;
        let mut causes = Vec::new();
        for finding in self.findings {
            let mut cause = Cause::new(finding.cause.object, mask.text(&finding.cause.reason));
            if let Some(log) = finding.log {
                let text =
                    evidence::log(client, &cause.object, &log, LOG_LINES, &mask).await.unwrap_or_default();
                cause.log = text
                    .trim_end()
                    .lines()
                    .map(|line| line.chars().take(MAX_LINE_LENGTH).collect())
                    .collect();
            }
            causes.push(cause);
        }
        DiagnosisResult { id: self.id, causes }
    }
}
