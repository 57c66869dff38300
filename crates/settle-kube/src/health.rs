//! Asks the API server whether it is ready.

use std::time::Duration;

use tokio::time::timeout;

use crate::{
    dial::Pool,
    error::{ApiError, UNREADY_AFTER_START},
    request::ApiRequest,
};

/// A server that takes longer than this to answer counts as unreachable.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// What the API server's `/readyz` has said.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Health {
    /// It has not been asked yet, or it has refused the credentials.
    Unknown,
    Ready,
    /// It has answered that it is not ready.
    Unready {
        why: String,
        /// It has named the checks that fail, and none of them is a step of its start.
        has_started: bool,
    },
    /// It has not answered, for this reason.
    Unreachable(String),
}

/// Asks over the connections of `pool`.
pub(crate) async fn check(pool: Pool) -> Health {
    let get_once = async |path: &str| ApiRequest::get(path).send(pool.clone()).await?.bytes().await;
    let get = async |path: &str| match get_once(path).await {
        // A proxy may have closed the connection under this request. The next one opens another.
        Err(ApiError::Unreachable(_)) => get_once(path).await,
        answer => answer,
    };
    let answer = timeout(CHECK_TIMEOUT, async {
        match get("/readyz").await {
            // Some gateways hide `/readyz`. A server that is only starting refuses discovery too.
            Err(error) if matches!(error.code(), Some(403 | 404)) => get("/api").await,
            answer => answer,
        }
    });
    match answer.await {
        Ok(Ok(_)) => Health::Ready,
        // Refused credentials say nothing about the server, and every other request will report them.
        Ok(Err(error)) if error.code() == Some(401) => Health::Unknown,
        Ok(Err(ApiError::Status { status, .. })) => {
            Health::Unready { has_started: status.reason == UNREADY_AFTER_START, why: status.message }
        }
        Ok(Err(error)) => Health::Unreachable(error.to_string()),
        Err(_) => Health::Unreachable("no answer".into()),
    }
}
