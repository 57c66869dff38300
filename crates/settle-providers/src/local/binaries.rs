//! Which Kubernetes programs to run: the pinned ones, or the user's own.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use settle_core::{
    Error, Location, Result,
    cluster_file::{self, ClusterFile},
    event::Reporter,
    lifecycle::Version,
};
use settle_io::tools::{Package, Toolbox, pins};

#[derive(Clone, Default)]
pub(super) struct Binaries {
    pub(super) version: Version,
    /// The folder that holds `etcd`.
    pub(super) etcd: PathBuf,
    /// The folder that holds the rest.
    pub(super) kubernetes: PathBuf,
}

pub(super) struct Wanted {
    pub(super) version: Option<Version>,
    pub(super) version_at: Location,
    folder: Option<PathBuf>,
    folder_at: Location,
    /// What is in `folder`, once that has been checked.
    own: Option<Binaries>,
}

/// Newest first.
fn pinned() -> impl Iterator<Item = (Version, &'static Package)> {
    with_versions(pins::KUBERNETES)
}

fn with_versions(packages: &'static [Package]) -> impl Iterator<Item = (Version, &'static Package)> {
    packages.iter().filter_map(|package| Some((Version::parse(package.name().rsplit('-').next()?)?, package)))
}

fn pinned_kubelet(version: Version) -> Option<&'static Package> {
    with_versions(pins::NODES).find(|(pinned, _)| *pinned == version).map(|(_, package)| package)
}

impl Wanted {
    pub(super) fn new(file: &ClusterFile, spec: &cluster_file::LocalSpec, base: &Path) -> Self {
        Self {
            version: file.spec.version,
            version_at: file.locate("/spec/version"),
            folder: spec.binaries.as_ref().map(|folder| base.join(folder)),
            folder_at: file.locate("/spec/provider/local/binaries"),
            own: None,
        }
    }

    pub(super) fn version_of_new_cluster(&self) -> Option<Version> {
        self.version.or(pinned().next().map(|(version, _)| version))
    }

    /// The exact version that a cluster is to have, if its data is of the version `running`.
    pub(super) async fn target(&mut self, running: Option<Version>) -> Result<Version> {
        if let (Some(folder), None) = (&self.folder, &self.own) {
            self.own = Some(self.own(folder).await?);
        }
        let fitting = running.filter(|running| self.version.is_none_or(|wanted| running.satisfies(wanted)));
        match self.own.as_ref().map(|own| own.version).or(fitting) {
            Some(version) => Ok(version),
            None => self.package(self.version).map(|(version, _)| version),
        }
    }

    fn package(&self, wanted: Option<Version>) -> Result<(Version, &'static Package)> {
        pinned().find(|(version, _)| wanted.is_none_or(|wanted| version.satisfies(wanted))).ok_or_else(|| {
            let known: Vec<String> = pinned().map(|(version, _)| version.to_string()).collect();
            Error::input(format!(
                "the local provider has no Kubernetes {}",
                wanted.map(|wanted| wanted.to_string()).unwrap_or_default()
            ))
            .at(&self.version_at)
            .hint(format!("choose one of {}, or set `provider.local.binaries`", known.join(", ")))
        })
    }

    /// The user's own programs, whatever their version, or else the pinned ones of this version.
    pub(super) async fn provide(
        &self,
        version: Version,
        tools: &Toolbox,
        reporter: &Reporter,
    ) -> Result<Binaries> {
        if let Some(own) = &self.own {
            return Ok(own.clone());
        }
        let (version, package) = self.package(Some(version))?;
        let (etcd, kubernetes) =
            futures::try_join!(tools.install(&pins::ETCD, reporter), tools.install(package, reporter))?;
        Ok(Binaries { version, etcd, kubernetes })
    }

    pub(super) fn has_kubelet(&self, version: Version) -> bool {
        self.own_kubelet(version).is_some() || pinned_kubelet(version).is_some()
    }

    /// The folder that holds the kubelet and kube-proxy of this version.
    pub(super) async fn provide_kubelet(
        &self,
        version: Version,
        tools: &Toolbox,
        reporter: &Reporter,
    ) -> Result<PathBuf> {
        match (self.own_kubelet(version), pinned_kubelet(version)) {
            (Some(folder), _) => Ok(folder),
            (None, Some(package)) => tools.install(package, reporter).await,
            (None, None) => {
                Err(Error::failed(format!("the local provider has no kubelet of version {version}")))
            }
        }
    }

    fn own_kubelet(&self, version: Version) -> Option<PathBuf> {
        let folder = &self.own.as_ref().filter(|own| own.version == version)?.kubernetes;
        pins::NODES[0].file_names().all(|name| folder.join(name).is_file()).then(|| folder.clone())
    }

    async fn own(&self, folder: &Path) -> Result<Binaries> {
        let refuse = |why: String| Error::input(why).at(&self.folder_at);
        let folder = std::path::absolute(folder).map_err(|error| refuse(error.to_string()))?;
        let is_program = |name: &&str| {
            folder
                .join(name)
                .metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let needed = pins::ETCD.programs.iter().chain(pins::KUBERNETES[0].programs).copied();
        let missing: Vec<&str> = needed.filter(|name| !is_program(name)).collect();
        if !missing.is_empty() {
            return Err(refuse(format!("{} has no executable {}", folder.display(), missing.join(", "))));
        }

        let server = folder.join("kube-apiserver");
        let output = tokio::process::Command::new(&server).arg("--version").kill_on_drop(true).output().await;
        let output = output.map_err(|error| refuse(format!("cannot run {}: {error}", server.display())))?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let Some(version) = printed.trim().strip_prefix("Kubernetes v").and_then(Version::parse) else {
            return Err(refuse(format!(
                "`{} --version` did not print a version ({})",
                server.display(),
                output.status
            ))
            .details(
                String::from_utf8_lossy(&output.stderr).lines().take(5).map(|line| format!("| {line}")),
            ));
        };
        if let Some(wanted) = self.version.filter(|wanted| !version.satisfies(*wanted)) {
            return Err(refuse(format!(
                "{} is Kubernetes {version}, but the file asks for {wanted}",
                server.display()
            )));
        }
        Ok(Binaries { version, etcd: folder.clone(), kubernetes: folder })
    }
}
