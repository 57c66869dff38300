//! A cluster's folder under `SETTLE_HOME`, and the `state.json` in it.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use settle_core::{Error, Result, event::Reporter};

use crate::{files, local};

const FORMAT: u64 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "provider", rename_all = "camelCase")]
pub(crate) enum State {
    Local(local::State),
    /// `uid` is that of the cluster's `kube-system` namespace.
    Existing {
        uid: String,
        server: String,
    },
}

#[derive(Debug)]
pub(crate) struct ClusterDir {
    pub(crate) name: String,
    root: PathBuf,
    lock: Option<File>,
}

impl ClusterDir {
    pub(crate) fn new(home: &Path, name: &str) -> Self {
        Self { name: name.into(), root: home.join("clusters").join(name), lock: None }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Keeps other runs on this machine away from the cluster until this is dropped.
    pub(crate) async fn lock(&mut self, reporter: &Reporter) -> Result<()> {
        if self.lock.is_none() {
            let say = || reporter.note(format!("waiting for another settle run on cluster {}", self.name));
            self.lock = Some(files::lock(&self.root.with_extension("lock"), say).await?);
        }
        Ok(())
    }

    pub(crate) fn load(&self) -> Result<Option<State>> {
        let path = self.path("state.json");
        let Some(bytes) = files::read_if_present(&path)? else { return Ok(None) };
        let damaged =
            |error: serde_json::Error| Error::failed(format!("{} is damaged: {error}", path.display()));
        let stored: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if let Some(format) = stored["format"].as_u64().filter(|format| *format > FORMAT) {
            let message =
                format!("{} has format {format}, and this Settle reads up to {FORMAT}", path.display());
            return Err(Error::input(message).hint("upgrade Settle"));
        }
        State::deserialize(stored).map(Some).map_err(damaged)
    }

    pub(crate) fn store(&self, state: &State) -> Result<()> {
        let mut stored = json!(state);
        stored["format"] = FORMAT.into();
        files::create_private_dir(&self.root)?;
        files::write_private(&self.path("state.json"), format!("{stored:#}\n"))
    }

    pub(crate) fn remove(&mut self) -> Result<()> {
        files::remove_dir_if_present(&self.root)?;
        let _harmless_if_left = std::fs::remove_file(self.root.with_extension("lock"));
        self.lock = None;
        Ok(())
    }

    pub(crate) fn belongs_to_another_provider(&self) -> Error {
        Error::input(format!("cluster {} was brought up with another provider", self.name))
            .hint("change `metadata.name`, or run `settle down` with the earlier provider first")
    }
}
