//! The `settle.lock` beside a request's cluster file, and the sources and programs that a run gets because of it.

use std::path::PathBuf;

use settle_core::{
    Result,
    event::Reporter,
    lock::{self, Lock},
    yaml::Budget,
};
use settle_io::tools::Toolbox;
use settle_sources::{Pins, Remotes, Shared, Store, Unpinned};

use super::file::folder_of;
use crate::request::Converge;

pub(crate) fn path(request: &Converge) -> PathBuf {
    folder_of(request).join(lock::FILE_NAME)
}

/// Returns the lock, if there is one. A Cluster resource has none.
pub(crate) fn read(request: &Converge) -> Result<Option<Lock>> {
    let path = path(request);
    if request.resource.is_some() || !path.exists() {
        return Ok(None);
    }
    let file = settle_sources::read_file(&path)?;
    Lock::parse(&file.name, &file.bytes).map(Some)
}

/// Returns the name of the cluster file, as the lock has it.
pub(crate) fn file_name(request: &Converge) -> String {
    request.file.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Returns the cache of programs, together with the vendor folder that the lock names.
pub(crate) fn toolbox(request: &Converge, lock: Option<&Lock>) -> Toolbox {
    let vendor = lock.and_then(|lock| folder_of(request).join(lock.vendor.as_ref()?).canonicalize().ok());
    Toolbox { vendor, ..Toolbox::new(request.cache.clone(), request.mirror.clone()) }
}

/// Returns what the sources of one run share. A tenant's downloads are kept apart, since they may have taken its password.
pub(crate) fn shared(
    request: &Converge,
    tools: Toolbox,
    lock: Option<Lock>,
    unpinned: Unpinned,
    reporter: &Reporter,
) -> Shared {
    let cache = if request.resource.is_some() { &request.home } else { &tools.cache };
    let store = Store::under(cache).with_vendor(tools.vendor.as_deref(), reporter);
    Shared {
        remotes: Remotes::new(Pins::new(lock, unpinned), store),
        tools: Some(tools),
        budget: Budget::default(),
    }
}
