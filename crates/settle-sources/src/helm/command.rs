//! The calls to `helm` that render a chart.

use std::{ffi::OsString, path::Path};

use serde_json::{Value, json};
use settle_core::{
    Result,
    chart::{Record, Rendering},
};
use tokio::process::Command;

use super::{apis::Apis, chart::Chart, proxy::Proxy};
use crate::{program, scratch::Scratch};

/// How many APIs one `--api-versions` argument lists. This keeps it far below the kernel's limit on an argument's length.
const APIS_PER_ARGUMENT: usize = 200;

/// The variables with which a user could point `helm` past the proxy.
const CLUSTER_VARIABLES: [&str; 7] = [
    "HELM_KUBEAPISERVER",
    "HELM_KUBEASGROUPS",
    "HELM_KUBEASUSER",
    "HELM_KUBECAFILE",
    "HELM_KUBECONTEXT",
    "HELM_KUBETLS_SERVER_NAME",
    "HELM_KUBETOKEN",
];

/// One render: of the chart itself, or of a copy of it with other files or values.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) chart: &'a Chart<'a>,
    pub(super) path: &'a Path,
    pub(super) value_arguments: &'a [OsString],
    /// Another time zone makes the render differ wherever the chart prints the time.
    pub(super) time_zone: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub(super) fn of(chart: &'a Chart<'a>) -> Self {
        Self { chart, path: &chart.path, value_arguments: &chart.value_arguments.arguments, time_zone: None }
    }

    /// Returns the record that `helm upgrade --install` would write.
    pub(super) async fn dry_run(self, proxy: &Proxy, rendering: &Rendering) -> Result<Record> {
        // Helm counts the revision up from a history that it is given in memory. With that driver it validates nothing
        // against the cluster, so the chart may use kinds that are not served yet.
        let release = &self.chart.spec.release;
        let previous = json!({
            "name": release.name,
            "namespace": release.namespace,
            "version": rendering.revision.saturating_sub(1),
            "info": {"status": "deployed"},
        });
        let history = json!(Vec::from_iter(rendering.is_upgrade.then_some(previous)));
        let mut helm = program::command(self.chart.program.path().await?);
        helm.args(["upgrade", "--install", "--output=json"]);
        Record::from_dry_run(&self.run_connected(helm, proxy, history).await?)
    }

    /// Returns the output of `helm template`, which asks no cluster. It adds `apis` to its own built-in list.
    pub(super) async fn template(self, apis: &Apis) -> Result<String> {
        let helm = self.template_command(&self.chart.program.path().await?, apis);
        Ok(String::from_utf8_lossy(&self.run(helm).await?).into())
    }

    /// Runs `helm template` as Settle did before it wrote release records.
    pub(super) async fn legacy_template(self, proxy: &Proxy, is_upgrade: bool) -> Result<String> {
        let mut helm = self.template_command(&self.chart.program.legacy_path().await?, proxy.apis());
        helm.arg("--skip-tests").args(is_upgrade.then_some("--is-upgrade"));
        Ok(String::from_utf8_lossy(&self.run_connected(helm, proxy, json!([])).await?).into())
    }

    fn template_command(self, program: &Path, apis: &Apis) -> Command {
        let mut helm = program::command(program);
        helm.arg("template").args((!self.chart.spec.helm.skip_crds).then_some("--include-crds"));
        helm.args(apis.kubernetes_version().map(|version| format!("--kube-version={version}")));
        let entries = apis.entries();
        let entries: Vec<&str> = entries.iter().map(String::as_str).chain(apis.api_versions()).collect();
        helm.args(
            entries.chunks(APIS_PER_ARGUMENT).map(|chunk| format!("--api-versions={}", chunk.join(","))),
        );
        helm
    }

    async fn run(self, mut helm: Command) -> Result<Vec<u8>> {
        let spec = &self.chart.spec;
        helm.envs(self.time_zone.map(|zone| ("TZ", zone)));
        helm.args(["--namespace", &spec.release.namespace]).args(self.value_arguments);
        helm.args(["--", &spec.release.name]).arg(self.path);
        program::output(&mut helm, &format!("helm cannot render {}", spec.helm.chart)).await
    }

    /// Runs `helm` as a dry run, with the proxy as its cluster and with this list of releases as its history.
    async fn run_connected(self, mut helm: Command, proxy: &Proxy, history: Value) -> Result<Vec<u8>> {
        let scratch = Scratch::new()?;
        helm.env("HELM_DRIVER", "memory");
        helm.env("HELM_MEMORY_DRIVER_DATA", scratch.write("history.json", history.to_string())?);
        // Discovery takes a request for each API version, and the proxy needs no rate limit.
        helm.args(["--dry-run=server", "--burst-limit=10000"]);
        helm.env("KUBECONFIG", proxy.kubeconfig()).env("KUBECACHEDIR", proxy.cache_folder());
        for variable in CLUSTER_VARIABLES {
            helm.env_remove(variable);
        }
        self.run(helm).await
    }
}
