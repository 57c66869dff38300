//! What Azure's answers mean.

use serde_json::Value;
use settle_core::{Error, Json};

use crate::Progress;

#[derive(Debug, Clone, PartialEq)]
pub enum ProvisioningState {
    Succeeded,
    /// Or cancelled.
    Failed,
    /// Any other word, known or not.
    Busy(String),
}

impl ProvisioningState {
    fn of_word(word: &str) -> Self {
        match word.to_lowercase().as_str() {
            "succeeded" => Self::Succeeded,
            "failed" | "canceled" => Self::Failed,
            "" => Self::Busy("in no state yet".into()),
            _ => Self::Busy(word.into()),
        }
    }

    /// Of a group, a cluster or a pool.
    pub fn of(resource: &Value) -> Self {
        Self::of_word(resource.get("properties").unwrap_or(resource)["provisioningState"].text())
    }
}

/// The cluster may look idle while a pool is not, and shows its pools in two places.
pub fn busy(cluster: &Value, pools: &[Value]) -> Option<String> {
    let pools = pools
        .iter()
        .chain(cluster["properties"]["agentPoolProfiles"].items())
        .map(|pool| (format!("pool {}", pool["name"].text()), pool));
    [("the cluster".into(), cluster)].into_iter().chain(pools).find_map(|(name, resource)| {
        match ProvisioningState::of(resource) {
            ProvisioningState::Busy(state) => Some(format!("{name} is {state}")),
            _ => None,
        }
    })
}

/// The code and the message, from either envelope.
pub fn complaint(body: &Value) -> (&str, String) {
    let error = body.get("error").filter(|error| error.is_object()).unwrap_or(body);
    let messages = [error]
        .into_iter()
        .chain(error["details"].items())
        .map(|error| error["message"].text().trim())
        .filter(|message| !message.is_empty());
    (error["code"].text(), messages.collect::<Vec<_>>().join(" "))
}

pub fn describe(code: u16, body: &Value) -> String {
    match complaint(body) {
        ("", _) => format!("HTTP {code}"),
        (name, message) => format!("{name}: {message}"),
    }
}

/// Only Azure's own word counts, and not a 404 from something in between or for the whole subscription.
pub fn is_absence(code: u16, body: &Value) -> bool {
    code == 404
        && ["ResourceNotFound", "ResourceGroupNotFound", "NotFound", "ParentResourceNotFound"]
            .contains(&complaint(body).0)
}

/// The answer to a poll, of `Azure-AsyncOperation` or of `Location`. An error may be there whatever the status.
pub fn progress(code: u16, body: &Value) -> Progress {
    match (code, body["status"].as_str().map(ProvisioningState::of_word)) {
        (200, Some(ProvisioningState::Busy(state))) => Progress::Running(state),
        (200, Some(ProvisioningState::Failed)) if !complaint(body).0.starts_with("AKSOperationPreempted") => {
            match complaint(body) {
                ("", _) => Progress::Failed(Error::failed(format!("Azure says {}", body["status"].text()))),
                _ => Progress::Failed(Error::failed(describe(code, body))),
            }
        }
        (202, _) => Progress::Running("InProgress".into()),
        _ => Progress::Ended,
    }
}
