//! Helm charts, rendered by the real `helm`, which is also the oracle for what they should install.

mod command_line;
mod corpus;
mod crds;
mod generated;
mod hooks;
mod kill;
mod records;
mod rendering;
mod rollback;

use std::ops::Deref;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use settle_core::Json;
use settle_io::tools::Package;
use settle_testbed::{Cluster, Outcome, Sandbox, tools};

use crate::SETTLE;

/// Writes the chart `./shop`, and makes sure that Settle finds a Helm.
fn chart(sandbox: &Sandbox, files: &[(&str, &str)]) {
    tools::install(&tools::HELM);
    sandbox.write("shop/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n");
    for (name, text) in files {
        sandbox.write(&format!("shop/{name}"), text);
    }
}

/// The chart `./shop`, with a namespace of the shared cluster to install it in as the release `shop`.
struct Chart(Cluster);

impl Deref for Chart {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl Chart {
    fn new(namespace: &str, files: &[(&str, &str)]) -> Self {
        Self::with_helm(&tools::HELM_4, namespace, files)
    }

    fn with_helm(helm: &Package, namespace: &str, files: &[(&str, &str)]) -> Self {
        let cluster = Cluster::shared(SETTLE, namespace);
        cluster.use_helm(helm);
        chart(&cluster, files);
        Self(cluster)
    }

    fn apply(&self, flags: &str) -> Outcome {
        self.settle(&format!("apply --chart ./shop --name shop {flags}"))
    }

    /// Asserts that an apply with these flags succeeds and writes nothing, not even a record.
    #[track_caller]
    fn is_unchanged_by(&self, flags: &str) {
        let versions = || self.kubectl("get secrets,configmaps -o jsonpath={..metadata.resourceVersion}");
        let before = versions();
        self.apply(flags).exits(0).says("no writes");
        assert_eq!(versions(), before);
    }

    /// Returns the status of each revision, as Helm reads it.
    fn history(&self) -> Vec<String> {
        let history: Value =
            serde_json::from_str(&self.helm("history shop -o json").exits(0).stdout).unwrap();
        history.items().iter().map(|revision| revision["status"].text().into()).collect()
    }

    fn secret(&self, name: &str, key: &str) -> String {
        let encoded = &self.get(&format!("secret {name}"))["data"][key];
        String::from_utf8(BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
    }

    /// Returns how often a Deployment's pods have been replaced.
    fn restarts(&self, name: &str) -> usize {
        self.kubectl(&format!("rollout status deployment/{name} --timeout 2m"));
        self.get(&format!("replicasets -l app={name}"))["items"].items().len() - 1
    }
}
