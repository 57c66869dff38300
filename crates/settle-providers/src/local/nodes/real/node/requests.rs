//! The requests that `settle up` sends to a node's agent, and the client that sends them.

use std::{collections::BTreeMap, path::Path, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::json;
use settle_core::{Error, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::local::nodes::real::run_files::connect_within;

/// The Unix socket in a node's root folder on which its agent listens. Requests and answers are single lines
/// of JSON.
pub(super) const SOCKET: &str = "agent.sock";

/// What `settle up` can ask of a node's agent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Request {
    /// Pull these images, wait until DNS and Services work, and start the kubelet unless it is running. This
    /// order keeps pods from starting on a node that cannot serve them yet.
    ///
    /// `images` maps names to digests, and an image whose digest is unchanged is not pulled again.
    Serve { images: BTreeMap<String, String> },
    /// Let the containers end gracefully. Afterwards the node runs nothing new, and can only be killed.
    Stop,
}

/// The names of the images that a node could not pull, each with the cause. The node serves all the same.
pub(crate) type RefusedImages = BTreeMap<String, String>;

/// Sends a request to the agent of the node whose root is `disk`, and waits for the answer. It keeps trying
/// until the agent listens.
pub(crate) async fn send(disk: &Path, request: &Request) -> Result<RefusedImages> {
    let exchange = || async {
        let mut stream = BufReader::new(connect_within(disk, SOCKET).await.ok()?);
        stream.write_all(format!("{}\n", json!(request)).as_bytes()).await.ok()?;
        let mut answer = String::new();
        stream.read_line(&mut answer).await.ok()?;
        serde_json::from_str::<Result<RefusedImages, String>>(&answer).ok()
    };
    loop {
        match exchange().await {
            Some(answer) => return answer.map_err(Error::failed),
            None => tokio::time::sleep(Duration::from_millis(25)).await,
        }
    }
}
