//! Which control-plane programs to run: the pinned ones, or the user's own.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use settle_core::{
    Error, Location, Result,
    cluster_file::{self, ClusterFile},
    event::Reporter,
};

use crate::tools::{Toolbox, pins};

#[derive(Clone)]
pub(super) struct Binaries {
    pub(super) version: String,
    /// The folder that holds `etcd`.
    pub(super) etcd: PathBuf,
    /// The folder that holds the rest.
    pub(super) kubernetes: PathBuf,
}

pub(super) struct Wanted {
    version: Option<String>,
    version_at: Location,
    folder: Option<PathBuf>,
    folder_at: Location,
}

/// `1.34` is met by `1.34.3`.
fn satisfies(version: &str, wanted: &str) -> bool {
    version == wanted || version.rsplit_once('.').is_some_and(|(minor, _)| minor == wanted)
}

impl Wanted {
    pub(super) fn new(file: &ClusterFile, spec: &cluster_file::Local, base: &Path) -> Self {
        Self {
            version: file.spec.version.as_deref().map(|version| version.trim_start_matches('v').to_owned()),
            version_at: file.locate("/spec/version"),
            folder: spec.binaries.as_ref().map(|folder| base.join(folder)),
            folder_at: file.locate("/spec/provider/local/binaries"),
        }
    }

    pub(super) fn version(&self) -> String {
        self.version.clone().unwrap_or_else(|| pins::version_of(&pins::KUBERNETES[0]).into())
    }

    /// `running` is the version of the cluster's data, if it has any.
    pub(super) async fn provide(
        &self,
        running: Option<&str>,
        tools: &Toolbox,
        reporter: &Reporter,
    ) -> Result<Binaries> {
        if let Some(folder) = &self.folder {
            let own = self.own(folder).await?;
            return self.keep_version(running, &own.version).map(|()| own);
        }
        self.version.iter().try_for_each(|wanted| self.keep_version(running, wanted))?;
        let wanted = running.or(self.version.as_deref());
        let fits = |version: &str| wanted.is_none_or(|wanted| satisfies(version, wanted));
        let Some(package) = pins::KUBERNETES.iter().find(|package| fits(pins::version_of(package))) else {
            let known: Vec<&str> = pins::KUBERNETES.iter().map(pins::version_of).collect();
            return Err(Error::input(format!(
                "the local provider has no Kubernetes {}",
                wanted.unwrap_or_default()
            ))
            .at(&self.version_at)
            .hint(format!("choose one of {}, or set `provider.local.binaries`", known.join(", "))));
        };
        let (etcd, kubernetes) =
            futures::try_join!(tools.install(&pins::ETCD, reporter), tools.install(package, reporter))?;
        Ok(Binaries { version: pins::version_of(package).into(), etcd, kubernetes })
    }

    fn keep_version(&self, running: Option<&str>, wanted: &str) -> Result<()> {
        match running {
            Some(running) if !satisfies(running, wanted) => Err(Error::input(format!(
                "the cluster runs Kubernetes {running}, and cannot be changed to {wanted}"
            ))
            .at(&self.version_at)
            .hint("`settle down` deletes the cluster, and `settle up` then makes a new one")),
            _ => Ok(()),
        }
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
        let Some(version) =
            printed.trim().strip_prefix("Kubernetes v").and_then(|rest| rest.split(['-', '+']).next())
        else {
            return Err(refuse(format!(
                "`{} --version` did not print a version ({})",
                server.display(),
                output.status
            ))
            .details(
                String::from_utf8_lossy(&output.stderr).lines().take(5).map(|line| format!("| {line}")),
            ));
        };
        if let Some(wanted) = self.version.as_ref().filter(|wanted| !satisfies(version, wanted)) {
            return Err(refuse(format!(
                "{} is Kubernetes {version}, but the file asks for {wanted}",
                server.display()
            )));
        }
        Ok(Binaries { version: version.into(), etcd: folder.clone(), kubernetes: folder })
    }
}
