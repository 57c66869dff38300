//! The folder under `SETTLE_HOME` in which everything about one cluster is stored. For the command line, it
//! is also the cluster's [`StatusStore`].

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use settle_core::{Error, Result, event::Reporter, phase::ClusterStatus};
use settle_io::files;
use settle_kube::KubeconfigOptions;

use crate::status_store::StatusStore;

/// The name of the file that holds the cluster's status.
const STATUS_FILE: &str = "status.json";

/// The folder of one cluster, and the lock on it if this run holds that.
#[derive(Debug)]
pub struct ClusterDir {
    /// The cluster's name.
    pub(crate) name: String,
    root: PathBuf,
    _lock: Option<File>,
}

impl ClusterDir {
    pub fn new(home: &Path, name: &str) -> Self {
        Self { name: name.into(), root: home.join("clusters").join(name), _lock: None }
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Returns the path of the lock file. It is beside the folder, so that taking the lock does not create
    /// the folder.
    fn lock_file(&self) -> PathBuf {
        self.root.with_extension("lock")
    }

    /// Waits until no other run on this machine works on the cluster, and keeps others out until the returned
    /// value is dropped.
    pub async fn locked(self, reporter: &Reporter) -> Result<Self> {
        let on_wait = || reporter.note(format!("waiting for another settle run on cluster {}", self.name));
        Ok(Self { _lock: Some(files::lock(&self.lock_file(), on_wait).await?), ..self })
    }

    /// Returns true if a run on this machine holds the cluster's lock.
    pub fn is_in_use(&self) -> bool {
        File::open(self.lock_file()).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Parses a JSON file in the folder, or returns `Null` if there is no such file.
    pub(crate) fn read(&self, name: &str) -> Result<Value> {
        let path = self.path(name);
        let Some(bytes) = files::read_if_present(&path)? else { return Ok(Value::Null) };
        serde_json::from_slice(&bytes)
            .map_err(|error| Error::failed(format!("{} is damaged: {error}", path.display())))
    }

    /// Parses a JSON file that has a `format` field, or returns `None` if there is no such file. It fails if
    /// the file's format is newer than `format`.
    pub fn read_versioned<T: DeserializeOwned>(&self, name: &str, format: u64) -> Result<Option<T>> {
        let stored = self.read(name)?;
        let path = self.path(name);
        settle_core::refuse_newer(path.display(), &stored["format"], format)?;
        serde_json::from_value(stored)
            .map_err(|error| Error::failed(format!("{} is damaged: {error}", path.display())))
    }

    /// Replaces a file in the folder atomically, and creates the folder if need be.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        files::create_private_dir(&self.root)?;
        files::write_private(&self.path(name), contents)
    }

    /// Returns the name of the context, cluster and user in the cluster's kubeconfig.
    pub(crate) fn context_name(&self) -> String {
        format!("settle-{}", self.name)
    }

    /// Stores a kubeconfig that a provider has fetched. Its context, cluster and user are renamed to
    /// [`Self::context_name`], a name that `settle kubeconfig --merge` may safely replace.
    pub(crate) fn keep_kubeconfig(&self, text: &[u8]) -> Result<KubeconfigOptions> {
        let mut kubeconfig = settle_core::yaml::parse("", text, 0)
            .ok()
            .and_then(|mut all| all.pop())
            .map(|document| document.value)
            .unwrap_or_default();
        let name = self.context_name();
        for pointer in [
            "/current-context",
            "/contexts/0/name",
            "/contexts/0/context/cluster",
            "/contexts/0/context/user",
            "/clusters/0/name",
            "/users/0/name",
        ] {
            let Some(field) = kubeconfig.pointer_mut(pointer) else {
                return Err(Error::failed("the cluster's kubeconfig is not one"));
            };
            *field = name.as_str().into();
        }
        self.write("kubeconfig", format!("{kubeconfig:#}\n"))?;
        Ok(KubeconfigOptions::file(self.path("kubeconfig")))
    }
}

#[async_trait]
impl StatusStore for ClusterDir {
    async fn load(&self) -> Result<ClusterStatus> {
        ClusterStatus::read(&self.read(STATUS_FILE)?, &self.path(STATUS_FILE).display().to_string())
    }

    async fn store(&mut self, status: &ClusterStatus) -> Result<()> {
        self.write(STATUS_FILE, format!("{:#}\n", json!(status)))
    }

    async fn erase(&mut self) -> Result<()> {
        files::remove_dir_if_present(&self.root)?;
        // A lock file that is left behind does no harm.
        let _ = std::fs::remove_file(self.lock_file());
        Ok(())
    }

    fn how_to_start_over(&self) -> String {
        format!("delete {}", self.root.display())
    }
}
