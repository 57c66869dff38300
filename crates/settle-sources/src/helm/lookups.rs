//! Answers a chart's `lookup` calls, and tells whether they would still get the answers that an earlier revision got.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::future::join_all;
use serde_json::Value;
use settle_core::{
    Json, Object, chart,
    desired::{Desired, OwnerLabel},
    ownership,
};
use settle_kube::{ApiError, Client};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::context::Cluster;

/// The answers that a chart has been given, by URL path. Each is read once, so that all its renders see the same cluster.
pub(super) struct Lookups {
    client: Client,
    answers: Mutex<BTreeMap<String, Result<Value, ApiError>>>,
    /// The paths of the objects that the chart is not to find.
    hidden: HashSet<String>,
}

impl Lookups {
    pub(super) fn new(client: &Client, hidden: HashSet<String>) -> Self {
        Self { client: client.clone(), answers: Mutex::default(), hidden }
    }

    pub(super) fn hides(&self, path: &str) -> bool {
        self.hidden.contains(path)
    }

    pub(super) async fn answer(&self, path: &str) -> Result<Value, ApiError> {
        let mut answers = self.answers.lock().await;
        if !answers.contains_key(path) {
            answers.insert(path.into(), self.client.get_path(path).await);
        }
        answers[path].clone()
    }

    /// Returns the paths that have been asked for so far.
    pub(super) async fn paths(&self) -> Vec<String> {
        self.answers.lock().await.keys().cloned().collect()
    }

    /// Returns true if there was anything at any of these paths.
    pub(super) async fn has_found_any(&self, mut paths: impl Iterator<Item = &String>) -> bool {
        let answers = self.answers.lock().await;
        paths.any(|path| answers[path].is_ok())
    }

    /// Returns each of these paths with a digest of its answer. The release's `own` objects get none, since the run is about
    /// to write them.
    pub(super) async fn digests(&self, paths: &[String], own: &OwnObjects<'_>) -> BTreeMap<String, String> {
        let answers = self.answers.lock().await;
        let with_digest = |path: &String| {
            let digest = if own.0.contains_key(path) { String::new() } else { digest(&answers[path]) };
            (path.clone(), digest)
        };
        paths.iter().map(with_digest).collect()
    }
}

/// Returns true if the objects outside the release are as they were when these digests were taken.
pub(super) async fn others_are_unchanged(client: &Client, digests: &BTreeMap<String, String>) -> bool {
    let checks = digests.iter().filter(|(_, known)| !known.is_empty());
    let checks = checks.map(|(path, known)| async move { digest(&client.get_path(path).await) == *known });
    join_all(checks).await.into_iter().all(|holds| holds)
}

/// The objects of a release, by URL path.
pub(super) struct OwnObjects<'a>(HashMap<String, &'a Object>);

impl<'a> OwnObjects<'a> {
    pub(super) fn new(objects: &'a [Object], namespace: &str, cluster: &Cluster) -> Self {
        Self(
            objects.iter().filter_map(|object| Some((cluster.path_of(object, namespace)?, object))).collect(),
        )
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = String> {
        self.0.keys().cloned()
    }

    /// Returns true if each of them that the chart has `asked` for is as its manifest says. Otherwise the chart may want to keep
    /// what someone has put there, such as a new password.
    pub(super) async fn are_unchanged(&self, client: &Client, asked: &[String]) -> bool {
        let looked_up =
            self.0.iter().filter(|(path, object)| asked.contains(path) && !chart::is_hook(&object.body));
        let checks = looked_up.map(|(path, object)| async move {
            let mut body = Desired::new(object, "", &OwnerLabel::unnamed()).body().clone();
            body["metadata"].take();
            client.get_path(path).await.is_ok_and(|live| ownership::resembles(&body, &live))
        });
        join_all(checks).await.into_iter().all(|holds| holds)
    }
}

/// Returns a digest of an object or a list, without the metadata that every write changes.
fn digest(answer: &Result<Value, ApiError>) -> String {
    let answer = match answer {
        Ok(answer) => answer,
        Err(error) => return format!("status {}", error.code().unwrap_or_default()),
    };
    let mut digest = Sha256::new();
    for object in answer["items"].as_array().map_or(std::slice::from_ref(answer), Vec::as_slice) {
        let metadata = object["metadata"]
            .fields()
            .filter(|(key, _)| *key != "resourceVersion" && *key != "managedFields");
        for (key, value) in object.fields().filter(|(key, _)| *key != "metadata").chain(metadata) {
            digest.update(format!("{key}={value}"));
        }
    }
    hex::encode(&digest.finalize()[..16])
}
