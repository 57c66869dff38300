//! A cluster's folder under `SETTLE_HOME`, which is the command line's [`Ledger`].

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use serde_json::{Value, json};
use settle_core::{Error, Result, event::Reporter, phase::ClusterStatus};
use settle_io::files;
use settle_kube::KubeconfigOptions;

use crate::StatusStore;

const STATUS: &str = "status.json";

#[derive(Debug)]
pub struct ClusterDir {
    pub(crate) name: String,
    root: PathBuf,
    _lock: Option<File>,
}

impl ClusterDir {
    pub fn new(home: &Path, name: &str) -> Self {
        Self { name: name.into(), root: home.join("clusters").join(name), _lock: None }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    fn lock_file(&self) -> PathBuf {
        self.root.with_extension("lock")
    }

    /// Keeps other runs on this machine away from the cluster until it is dropped.
    pub async fn locked(self, reporter: &Reporter) -> Result<Self> {
        let say = || reporter.note(format!("waiting for another settle run on cluster {}", self.name));
        Ok(Self { _lock: Some(files::lock(&self.lock_file(), say).await?), ..self })
    }

    /// Whether a run on this machine is at work on the cluster.
    pub fn is_in_use(&self) -> bool {
        File::open(self.lock_file()).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// `Null` if there is no such file.
    pub(crate) fn read(&self, name: &str) -> Result<Value> {
        let path = self.path(name);
        let Some(bytes) = files::read_if_present(&path)? else { return Ok(Value::Null) };
        serde_json::from_slice(&bytes)
            .map_err(|error| Error::failed(format!("{} is damaged: {error}", path.display())))
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        files::create_private_dir(&self.root)?;
        files::write_private(&self.path(name), contents)
    }

    /// Keeps a kubeconfig that a provider has fetched, under a name that `kubeconfig --merge` may replace.
    pub(crate) fn keep_kubeconfig(&self, text: &[u8]) -> Result<KubeconfigOptions> {
        let mut kubeconfig = settle_core::yaml::parse("", text, 0)
            .ok()
            .and_then(|mut all| all.pop())
            .map(|document| document.value)
            .unwrap_or_default();
        let name = format!("settle-{}", self.name);
        for pointer in [
            "/current-context",
            "/contexts/0/name",
            "/contexts/0/context/cluster",
            "/contexts/0/context/user",
            "/clusters/0/name",
            "/users/0/name",
        ] {
            *kubeconfig
                .pointer_mut(pointer)
                .ok_or_else(|| Error::failed("the cluster's kubeconfig is not one"))? = name.as_str().into();
        }
        self.write("kubeconfig", format!("{kubeconfig:#}\n"))
            .map(|()| KubeconfigOptions::file(self.path("kubeconfig")))
    }
}

#[async_trait]
impl StatusStore for ClusterDir {
    async fn load(&self) -> Result<ClusterStatus> {
        ClusterStatus::read(&self.read(STATUS)?, &self.path(STATUS).display().to_string())
    }

    async fn store(&mut self, status: &ClusterStatus) -> Result<()> {
        self.write(STATUS, format!("{:#}\n", json!(status)))
    }

    async fn erase(&mut self) -> Result<()> {
        files::remove_dir_if_present(&self.root)?;
        let _harmless_if_left = std::fs::remove_file(self.lock_file());
        Ok(())
    }

    fn how_to_start_over(&self) -> String {
        format!("delete {}", self.root.display())
    }
}
