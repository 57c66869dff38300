//! A chart on this machine with its values, and the call to `helm template` that renders it.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use settle_core::{
    Error, Object, Result, chart,
    cluster_file::{AddonSpec, Helm},
    event::Reporter,
    yaml::{self, Variables},
};
use settle_io::{files, tools::Toolbox};
use settle_kube::KubeconfigOptions;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::fetch;
use crate::{file, program};

/// How many APIs one `--api-versions` argument lists. This keeps it far below the kernel's limit on an
/// argument's length.
const APIS_PER_ARGUMENT: usize = 200;

/// A chart that is ready to render, as often as needed, without downloading or reading anything again.
pub(crate) struct Chart {
    /// The `helm` to run.
    program: PathBuf,
    /// The chart's folder or archive.
    path: PathBuf,
    /// The chart as the cluster file names it, for messages.
    name: String,
    pub(crate) release: String,
    pub(crate) namespace: String,
    /// The values files, lowest precedence first. They are private copies, since values are often secret.
    values: Vec<PathBuf>,
    /// A digest of the chart's files, its values, the release's name and the namespace. Hooks run when it changes.
    pub(crate) digest: String,
    /// The temporary folder with the values and any pulled archive. It is deleted with the chart.
    _scratch: TempDir,
}

/// What a chart is told about the cluster and the release.
#[derive(Clone, Copy)]
pub(crate) struct RenderOptions<'a> {
    /// The Kubernetes version, for `.Capabilities.KubeVersion`.
    pub(crate) version: Option<&'a str>,
    /// The entries of `.Capabilities.APIVersions`.
    pub(crate) apis: &'a BTreeSet<String>,
    /// How Helm's `lookup` function reaches the cluster, if there is one.
    pub(crate) access: Option<&'a KubeconfigOptions>,
    pub(crate) is_upgrade: bool,
}

impl Chart {
    /// Fetches the chart, reads its values and computes its digest. Relative paths start from `base`.
    pub(crate) async fn prepare(
        addon: &AddonSpec,
        helm: &Helm,
        variables: Option<Variables<'_>>,
        base: &Path,
        tools: Option<&Toolbox>,
        reporter: &Reporter,
    ) -> Result<Self> {
        let program = fetch::helm_program(tools, reporter).await?;
        let scratch = TempDir::new()
            .map_err(|error| Error::failed(format!("cannot make a temporary folder: {error}")))?;
        let path = fetch::chart(helm, base, &program, scratch.path(), tools).await?;
        let release = helm.release.as_ref().unwrap_or(&addon.name).clone();
        let namespace = addon.namespace.as_deref().unwrap_or("default").to_owned();

        let layers = read_values(helm, base, variables)?;
        let mut values = Vec::new();
        for (index, layer) in layers.iter().enumerate() {
            let copy = scratch.path().join(format!("values-{index}.json"));
            files::write_private(&copy, layer.to_string())?;
            values.push(copy);
        }

        let mut digest = Sha256::new_with_prefix(json!([release, namespace, layers]).to_string());
        hash_contents(&path, &mut digest, 0)
            .map_err(|error| Error::input(format!("cannot read the chart {}: {error}", path.display())))?;
        let digest = hex::encode(&digest.finalize()[..8]);
        Ok(Self {
            program,
            path,
            name: helm.chart.clone(),
            release,
            namespace,
            values,
            digest,
            _scratch: scratch,
        })
    }

    /// Runs `helm template`, and decodes its output. Passing a `time_zone` makes this render differ from
    /// another wherever the chart prints the time.
    pub(crate) async fn render(
        &self,
        options: RenderOptions<'_>,
        time_zone: Option<&str>,
        reporter: &Reporter,
    ) -> Result<Vec<Object>> {
        let mut helm = program::command(&self.program);
        helm.args(["template", "--include-crds", "--skip-tests", "--namespace", &self.namespace]);
        if let Some(zone) = time_zone {
            helm.env("TZ", zone);
        }
        if let Some(version) = options.version {
            helm.arg(format!("--kube-version={version}"));
        }
        if options.is_upgrade {
            helm.arg("--is-upgrade");
        }
        let apis: Vec<&str> = options.apis.iter().map(String::as_str).collect();
        for chunk in apis.chunks(APIS_PER_ARGUMENT) {
            helm.arg(format!("--api-versions={}", chunk.join(",")));
        }
        if let Some(KubeconfigOptions { kubeconfig, context }) = options.access {
            helm.arg("--dry-run=server");
            helm.env("HELM_KUBECONTEXT", context.as_deref().unwrap_or_default());
            if let Some(path) = kubeconfig {
                helm.env("KUBECONFIG", path);
            }
        }
        for path in &self.values {
            helm.arg("--values").arg(path);
        }
        helm.args(["--", &self.release]).arg(&self.path);
        let text = program::output(&mut helm, &format!("helm cannot render {}", self.name)).await?;
        chart::decode(&String::from_utf8_lossy(&text), reporter)
    }
}

/// Returns each document of the values files and then the inline values, which is their order of rising precedence.
fn read_values(helm: &Helm, base: &Path, variables: Option<Variables<'_>>) -> Result<Vec<Value>> {
    let mut layers = Vec::new();
    for path in &helm.values_files {
        let source = file::read_file(&file::resolve(base, path))?;
        let documents = yaml::parse_with(&source.name, &source.bytes, 0, variables)?;
        layers.extend(documents.into_iter().map(|document| document.value));
    }
    if let Some(inline) = &helm.values {
        layers.push(inline.clone().into());
    }
    Ok(layers)
}

/// Adds a file's contents to the digest, or the names and contents of all that is in a folder. Hidden files
/// are left out, and the depth is limited because symbolic links can lead in a circle.
fn hash_contents(path: &Path, digest: &mut Sha256, depth: usize) -> io::Result<()> {
    const MAX_DEPTH: usize = 32;
    if !path.is_dir() {
        let bytes = file::read_bounded(fs::File::open(path)?)?;
        digest.update(Sha256::digest(bytes));
        return Ok(());
    }
    let mut names: Vec<_> =
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
    names.retain(|name| depth < MAX_DEPTH && !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    for name in names {
        digest.update(name.as_encoded_bytes());
        hash_contents(&path.join(name), digest, depth + 1)?;
    }
    Ok(())
}
