//! Interprets Azure's responses: provisioning states, errors and the progress of operations. Azure's own
//! words are matched only here.

use serde_json::Value;
use settle_core::{Error, Json};

use crate::provider::Progress;

/// The `provisioningState` of a resource, or the status of an operation.
#[derive(Debug, Clone, PartialEq)]
pub enum ProvisioningState {
    Succeeded,
    /// The last operation has failed or was cancelled.
    Failed,
    /// An operation is running. Any word that is not known to be final counts as this, and is kept for
    /// messages.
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

    /// Returns the state of a resource group, a cluster or a pool.
    pub fn of(resource: &Value) -> Self {
        Self::of_word(resource.get("properties").unwrap_or(resource)["provisioningState"].text())
    }

    /// Returns true if the resource is being deleted.
    pub(super) fn is_deleting(&self) -> bool {
        matches!(self, Self::Busy(word) if word == "Deleting")
    }
}

/// The error codes of Azure that Settle acts on.
#[derive(Debug, PartialEq)]
pub(super) enum ErrorCode {
    /// The resource, its parent or its group does not exist.
    NotFound,
    /// Either another operation is running, or the request can never be allowed. Azure uses one code for
    /// both.
    OperationNotAllowed,
    /// A later operation has replaced this one.
    Preempted,
    Other,
}

impl ErrorCode {
    /// Returns the code in the body of a response.
    pub(super) fn of(body: &Value) -> Self {
        let (code, _) = error_of(body);
        match code {
            "ResourceNotFound" | "ResourceGroupNotFound" | "NotFound" | "ParentResourceNotFound" => {
                Self::NotFound
            }
            "OperationNotAllowed" => Self::OperationNotAllowed,
            _ if code.starts_with("AKSOperationPreempted") => Self::Preempted,
            _ => Self::Other,
        }
    }
}

/// Describes an operation that is running on the cluster or on one of its pools, if there is one.
///
/// A cluster may look idle while a pool is busy. Azure shows pools both in their own list and inside the
/// cluster, so both are checked.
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

/// Returns the code and message of an error, which are empty if there is none. The Resource Manager puts them
/// under `error`, and the AKS service at the top level.
pub fn error_of(body: &Value) -> (&str, String) {
    let error = body.get("error").filter(|error| error.is_object()).unwrap_or(body);
    let messages = [error]
        .into_iter()
        .chain(error["details"].items())
        .map(|error| error["message"].text().trim())
        .filter(|message| !message.is_empty());
    (error["code"].text(), messages.collect::<Vec<_>>().join(" "))
}

/// Describes a failed response by Azure's error code and message, or else by its HTTP status code.
pub fn describe(code: u16, body: &Value) -> String {
    match error_of(body) {
        ("", _) => format!("HTTP {code}"),
        (name, message) => format!("{name}: {message}"),
    }
}

/// Returns true if Azure itself says that the resource does not exist. A 404 from a proxy, or one about the
/// whole subscription, does not count.
pub fn is_absence(code: u16, body: &Value) -> bool {
    code == 404 && ErrorCode::of(body) == ErrorCode::NotFound
}

/// Interprets the response to a poll of an `Azure-AsyncOperation` or `Location` URL. The body may hold an
/// error whatever its status is, so the status decides.
pub fn progress(code: u16, body: &Value) -> Progress {
    match (code, body["status"].as_str().map(ProvisioningState::of_word)) {
        (200, Some(ProvisioningState::Busy(state))) => Progress::Running(state),
        (200, Some(ProvisioningState::Failed)) if ErrorCode::of(body) != ErrorCode::Preempted => {
            match error_of(body) {
                ("", _) => Progress::Failed(Error::failed(format!("Azure says {}", body["status"].text()))),
                _ => Progress::Failed(Error::failed(describe(code, body))),
            }
        }
        (202, _) => Progress::Running("InProgress".into()),
        _ => Progress::Ended,
    }
}
