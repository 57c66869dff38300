//! Finds the Kubernetes programs that a local cluster runs: the pinned ones, or those in the user's own
//! folder.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use settle_core::{
    Error, Location, Result, cluster_file, cluster_file::ClusterFile, event::Reporter, lifecycle::Version,
};
use settle_io::tools::{Package, Toolbox, pins};

/// The folders that hold the control plane's programs, and their version of Kubernetes.
#[derive(Clone, Default)]
pub(crate) struct Binaries {
    pub(crate) version: Version,
    /// The folder that holds `etcd`.
    pub(crate) etcd: PathBuf,
    /// The folder that holds kube-apiserver, kube-controller-manager and kube-scheduler.
    pub(crate) kubernetes: PathBuf,
}

/// What the cluster file says about the version of Kubernetes and about where its programs come from.
pub(crate) struct BinarySource {
    pub(crate) version: Option<Version>,
    /// The place of the version in the file, for errors.
    pub(crate) version_at: Location,
    /// The user's own folder of programs, from `provider.local.binaries`.
    folder: Option<PathBuf>,
    folder_at: Location,
    /// The programs in `folder`, once they have been checked.
    user_binaries: Option<Binaries>,
}

/// Returns the pinned control planes with their versions, newest first.
fn pinned() -> impl Iterator<Item = (Version, &'static Package)> {
    with_versions(pins::KUBERNETES)
}

/// Pairs each package with the version in its name.
fn with_versions(packages: &'static [Package]) -> impl Iterator<Item = (Version, &'static Package)> {
    packages.iter().filter_map(|package| Some((Version::parse(package.name().rsplit('-').next()?)?, package)))
}

fn pinned_kubelet(version: Version) -> Option<&'static Package> {
    with_versions(pins::NODES).find(|(pinned, _)| *pinned == version).map(|(_, package)| package)
}

impl BinarySource {
    pub(crate) fn new(file: &ClusterFile, spec: &cluster_file::LocalSpec, base: &Path) -> Self {
        Self {
            version: file.spec.version,
            version_at: file.locate("/spec/version"),
            folder: spec.binaries.as_ref().map(|folder| base.join(folder)),
            folder_at: file.locate("/spec/provider/local/binaries"),
            user_binaries: None,
        }
    }

    /// Returns the version that the file asks for, or else the newest pinned one.
    pub(crate) fn version_of_new_cluster(&self) -> Option<Version> {
        self.version.or(pinned().next().map(|(version, _)| version))
    }

    /// Returns the exact version that the cluster should have, given that its data is of the version
    /// `running`.
    ///
    /// The user's own programs decide it if there are any. Otherwise the running version stays for as long as
    /// it satisfies the file, and failing that the newest pinned version that does is chosen.
    pub(crate) async fn target(&mut self, running: Option<Version>) -> Result<Version> {
        if let Some(folder) = &self.folder
            && self.user_binaries.is_none()
        {
            self.user_binaries = Some(self.check_folder(folder).await?);
        }
        let fitting = running.filter(|running| self.version.is_none_or(|wanted| running.satisfies(wanted)));
        match self.user_binaries.as_ref().map(|binaries| binaries.version).or(fitting) {
            Some(version) => Ok(version),
            None => self.package(self.version).map(|(version, _)| version),
        }
    }

    /// Returns the newest pinned control plane that satisfies `wanted`.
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

    /// Returns the user's own programs whatever their version is, or else installs and returns the pinned
    /// ones of this version.
    pub(crate) async fn provide(
        &self,
        version: Version,
        tools: &Toolbox,
        reporter: &Reporter,
    ) -> Result<Binaries> {
        if let Some(user_binaries) = &self.user_binaries {
            return Ok(user_binaries.clone());
        }
        let (version, package) = self.package(Some(version))?;
        let (etcd, kubernetes) =
            futures::try_join!(tools.install(&pins::ETCD, reporter), tools.install(package, reporter))?;
        Ok(Binaries { version, etcd, kubernetes })
    }

    /// Returns the pinned packages of Kubernetes that a new cluster needs. It needs none with the user's own programs.
    pub(crate) fn packages(&self, with_kubelet: bool) -> Result<Vec<Package>> {
        if self.folder.is_some() {
            return Ok(Vec::new());
        }
        let (version, server) = self.package(self.version)?;
        let kubelet = pinned_kubelet(version).filter(|_| with_kubelet);
        Ok([&pins::ETCD, server].into_iter().chain(kubelet).copied().collect())
    }

    /// Returns true if a kubelet of this version is pinned or in the user's folder.
    pub(crate) fn has_kubelet(&self, version: Version) -> bool {
        self.user_kubelet(version).is_some() || pinned_kubelet(version).is_some()
    }

    /// Returns the folder that holds the kubelet and kube-proxy of this version, and installs them if they
    /// are pinned ones.
    pub(crate) async fn provide_kubelet(
        &self,
        version: Version,
        tools: &Toolbox,
        reporter: &Reporter,
    ) -> Result<PathBuf> {
        match (self.user_kubelet(version), pinned_kubelet(version)) {
            (Some(folder), _) => Ok(folder),
            (None, Some(package)) => tools.install(package, reporter).await,
            (None, None) => {
                Err(Error::failed(format!("the local provider has no kubelet of version {version}")))
            }
        }
    }

    /// Returns the user's folder if it is of this version and also holds a kubelet and kube-proxy.
    fn user_kubelet(&self, version: Version) -> Option<PathBuf> {
        let folder = &self.user_binaries.as_ref().filter(|binaries| binaries.version == version)?.kubernetes;
        pins::NODES[0].file_names().all(|name| folder.join(name).is_file()).then(|| folder.clone())
    }

    /// Checks that the user's folder holds every program of the control plane, in a version that satisfies
    /// the file.
    async fn check_folder(&self, folder: &Path) -> Result<Binaries> {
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
