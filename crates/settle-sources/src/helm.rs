//! A chart with its values, ready for the real `helm` to render.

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
use settle_io::{files, web};
use settle_kube::KubeconfigOptions;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::{
    Loader,
    programs::{command, output},
    read_file, tidy,
};

/// Keeps each argument far below the kernel's limit.
const APIS_PER_ARGUMENT: usize = 200;

pub(crate) struct Chart {
    program: PathBuf,
    path: PathBuf,
    shown: String,
    pub(crate) release: String,
    pub(crate) namespace: String,
    /// Private copies, since values are often secret.
    values: Vec<PathBuf>,
    /// Of the chart, its values and its names.
    pub(crate) digest: String,
    _scratch: TempDir,
}

/// What a chart is rendered for.
#[derive(Clone, Copy)]
pub(crate) struct Rendering<'a> {
    pub(crate) version: Option<&'a str>,
    pub(crate) apis: &'a BTreeSet<String>,
    /// The cluster for `lookup`.
    pub(crate) access: Option<&'a KubeconfigOptions>,
    pub(crate) is_upgrade: bool,
}

impl Chart {
    pub(crate) async fn prepare(
        reader: Loader<'_>,
        addon: &AddonSpec,
        helm: &Helm,
        variables: Option<Variables<'_>>,
    ) -> Result<Self> {
        let program = reader.helm().await?;
        let scratch = TempDir::new()
            .map_err(|error| Error::failed(format!("cannot make a temporary folder: {error}")))?;
        let path = locate(reader, &program, helm, scratch.path()).await?;
        let (release, namespace) = (
            helm.release.as_ref().unwrap_or(&addon.name).clone(),
            addon.namespace.as_deref().unwrap_or("default").to_owned(),
        );

        let mut layers = Vec::new();
        for file in &helm.values_files {
            let source = read_file(&tidy(&reader.base.join(file)))?;
            layers.extend(
                yaml::parse_with(&source.name, &source.bytes, 0, variables)?
                    .into_iter()
                    .map(|document| document.value),
            );
        }
        layers.extend(helm.values.clone().map(Value::from));
        let values: Vec<PathBuf> =
            (0..layers.len()).map(|index| scratch.path().join(format!("values-{index}.json"))).collect();
        values
            .iter()
            .zip(&layers)
            .try_for_each(|(path, layer)| files::write_private(path, layer.to_string()))?;

        let mut digest = Sha256::new_with_prefix(json!([release, namespace, layers]).to_string());
        add_contents(&path, &mut digest, 0)
            .map_err(|error| Error::input(format!("cannot read the chart {}: {error}", path.display())))?;
        let digest = hex::encode(&digest.finalize()[..8]);
        Ok(Self {
            program,
            path,
            shown: helm.chart.clone(),
            release,
            namespace,
            values,
            digest,
            _scratch: scratch,
        })
    }

    /// `time_zone` makes a second render differ where a chart prints the time.
    pub(crate) async fn render(
        &self,
        rendering: Rendering<'_>,
        time_zone: Option<&str>,
        reporter: &Reporter,
    ) -> Result<Vec<Object>> {
        let Rendering { version, apis, access, is_upgrade } = rendering;
        let mut helm = command(&self.program);
        helm.args(["template", "--include-crds", "--skip-tests", "--namespace", &self.namespace])
            .envs(time_zone.map(|zone| ("TZ", zone)));
        helm.args(version.map(|version| format!("--kube-version={version}")))
            .args(is_upgrade.then_some("--is-upgrade"));
        helm.args(
            Vec::from_iter(apis.iter().cloned())
                .chunks(APIS_PER_ARGUMENT)
                .map(|apis| format!("--api-versions={}", apis.join(","))),
        );
        if let Some(KubeconfigOptions { kubeconfig, context }) = access {
            helm.arg("--dry-run=server").envs(kubeconfig.as_ref().map(|path| ("KUBECONFIG", path)));
            helm.env("HELM_KUBECONTEXT", context.as_deref().unwrap_or_default());
        }
        for path in &self.values {
            helm.arg("--values").arg(path);
        }
        let text = output(
            helm.args(["--", &self.release]).arg(&self.path),
            &format!("helm cannot render {}", self.shown),
        )
        .await?;
        chart::decode(&String::from_utf8_lossy(&text), reporter)
    }
}

/// The chart on this machine. One of an exact version is pulled only once.
async fn locate(reader: Loader<'_>, program: &Path, helm: &Helm, scratch: &Path) -> Result<PathBuf> {
    let Helm { chart, repo, version, plain_http, .. } = helm;
    let local = reader.base.join(chart);
    if repo.is_none() && (local.exists() || chart.starts_with(['.', '/'])) {
        return local.canonicalize().map_err(|error| {
            Error::input(format!("cannot read the chart {}: {error}", tidy(&local).display()))
        });
    }
    if repo.iter().chain([chart]).any(|url| web::has_password(url)) {
        return Err(Error::input("the chart's URL holds a password")
            .hint("use `helm repo add` and `chart: REPO/NAME`, or `helm registry login`"));
    }
    let is_exact = |version: &&String| {
        version.split('.').count() >= 3
            && version.chars().all(|c| c.is_ascii_alphanumeric() || ".+-".contains(c))
            && !version.contains(".x")
    };
    let name = format!("{}.tgz", hex::encode(Sha256::digest(json!([chart, repo, version]).to_string())));
    let folder =
        reader.tools.zip(version.as_ref().filter(is_exact)).map(|(tools, _)| tools.cache.join("charts"));
    if let Some(kept) = folder.as_ref().map(|folder| folder.join(&name)).filter(|kept| kept.is_file()) {
        return Ok(kept);
    }

    let mut pull = command(program);
    pull.args(["pull", "--destination"])
        .arg(scratch)
        .args(repo.as_ref().map(|repo| format!("--repo={repo}")));
    pull.args(version.as_ref().map(|version| format!("--version={version}")))
        .args(plain_http.then_some("--plain-http"))
        .args(["--", chart]);
    output(&mut pull, &format!("helm cannot pull {chart}")).await?;
    let pulled = fs::read_dir(scratch).ok().and_then(|mut entries| Some(entries.next()?.ok()?.path()));
    let pulled = pulled.ok_or_else(|| Error::failed(format!("helm pulled nothing for {chart}")))?;
    if let Some((folder, archive)) = folder.zip(fs::read(&pulled).ok()) {
        let _it_can_be_pulled_again = files::create_private_dir(&folder)
            .and_then(|()| files::write_private(&folder.join(name), archive));
    }
    Ok(pulled)
}

fn add_contents(path: &Path, digest: &mut Sha256, depth: usize) -> io::Result<()> {
    const DEEPEST: usize = 32;
    if !path.is_dir() {
        return fs::File::open(path)
            .and_then(super::read_bounded)
            .map(|bytes| digest.update(Sha256::digest(bytes)));
    }
    let mut names: Vec<_> =
        fs::read_dir(path)?.map(|entry| entry.map(|entry| entry.file_name())).collect::<io::Result<_>>()?;
    names.retain(|name| depth < DEEPEST && !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    for name in names {
        digest.update(name.as_encoded_bytes());
        add_contents(&path.join(name), digest, depth + 1)?;
    }
    Ok(())
}
