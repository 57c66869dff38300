//! Fetches the remote sources of one run as the lock has pinned them. A git repository or an OCI artifact becomes a
//! temporary folder, which the other sources then read.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use settle_core::{
    Error, Result,
    cluster_file::{AddonSpec, Short},
    event::Reporter,
    lock::{Pin, Source},
};
use tokio::sync::OnceCell;

use crate::{
    git, oci,
    pins::{self, Pins, Unpinned},
    scratch::Scratch,
    store::{Store, digest_of},
    tenant::{Credentials, Tenant},
};

/// One addon's folder. It is deleted once no addon holds it.
pub(crate) struct Checkout {
    root: Arc<Scratch>,
    /// The folder that the addon's `path` names.
    pub(crate) folder: PathBuf,
    /// What messages call the root.
    url: String,
}

type Fetch = Arc<OnceCell<Result<Arc<Scratch>>>>;

/// The remote sources of one run. Addons that name the same one share it, and so cannot get two different commits.
#[derive(Default)]
pub struct Remotes {
    pub pins: Pins,
    pub store: Store,
    fetches: Mutex<BTreeMap<Source, Fetch>>,
}

impl Remotes {
    pub fn new(pins: Pins, store: Store) -> Self {
        Self { pins, store, fetches: Mutex::default() }
    }

    /// Fetches the addon's repository or artifact, if it has one.
    pub(crate) async fn check_out(
        &self,
        addon: &AddonSpec,
        base: &Path,
        tenant: Option<&Tenant>,
        reporter: &Reporter,
    ) -> Result<Option<Checkout>> {
        let (source, path, root) = match (&addon.git, &addon.oci) {
            (Some(Short(git)), _) => {
                let credentials = Credentials::of(tenant, git.secret.as_ref());
                let fetch = |pinned| git::fetch(git, pinned, base, credentials, &self.store);
                (git::source(git), &git.path, self.once(git::source(git), fetch, reporter).await?)
            }
            (_, Some(Short(oci))) => {
                let credentials = Credentials::of(tenant, oci.secret.as_ref());
                let fetch = |pinned| oci::fetch(oci, pinned, credentials, &self.store);
                (oci::source(oci), &oci.path, self.once(oci::source(oci), fetch, reporter).await?)
            }
            (None, None) => return Ok(None),
        };
        let folder = root.path().join(path);
        if !folder.exists() {
            return Err(Error::input(format!("{source} has no `{}`", path.display())));
        }
        Ok(Some(Checkout { root, folder, url: source.url }))
    }

    /// Returns the content of a source that can only be fetched as it is now. If the lock has pinned it, that is not fetched
    /// again while the store has it, and must not have changed.
    pub(crate) async fn pinned_by_digest(
        &self,
        source: Source,
        fetch: impl Future<Output = Result<Vec<u8>>>,
        reporter: &Reporter,
    ) -> Result<Vec<u8>> {
        let pinned = self.pins.get(&source, reporter)?;
        let bytes = match pinned.as_ref().and_then(|pin| self.store.by_digest(&pin.pin)) {
            Some(bytes) => bytes,
            None => {
                let bytes = fetch.await?;
                pinned.iter().try_for_each(|pin| pins::verify(&source, pin, &digest_of(&bytes)))?;
                if pinned.is_some() || self.pins.unpinned == Unpinned::Added {
                    self.store.add(&bytes);
                }
                bytes
            }
        };
        self.pins.record(source, Pin::new(digest_of(&bytes)));
        Ok(bytes)
    }

    async fn once<F: Future<Output = Result<(Scratch, Pin)>>>(
        &self,
        source: Source,
        fetch: impl FnOnce(Option<Pin>) -> F,
        reporter: &Reporter,
    ) -> Result<Arc<Scratch>> {
        let cell = self.fetches.lock().entry(source.clone()).or_default().clone();
        let first = async {
            let (folder, pin) = Box::pin(fetch(self.pins.get(&source, reporter)?)).await?;
            tracing::debug!(%source, %pin, "fetched");
            self.pins.record(source, pin);
            Ok(Arc::new(folder))
        };
        cell.get_or_init(|| first).await.clone()
    }
}

impl Checkout {
    /// Writes the source's URL in place of the temporary folder, which means nothing to the user.
    pub(crate) fn rename(&self, text: &str) -> String {
        text.replace(&*self.root.path().to_string_lossy(), &format!("{}/", self.url))
    }

    pub(crate) fn rename_in(&self, mut error: Error) -> Error {
        for text in error.details.iter_mut().chain([&mut error.message]) {
            *text = self.rename(text);
        }
        error
    }
}
