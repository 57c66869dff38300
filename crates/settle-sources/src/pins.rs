//! Tells each remote source what the lock has pinned it to, and collects what the sources turn out to be.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use settle_core::{
    Error, Result,
    event::Reporter,
    lock::{FILE_NAME, Lock, Pin, Source},
};

use crate::store::short_digest;

/// What a run does about a source that the lock lacks.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Unpinned {
    /// It takes the source as it is now, with a warning if there is a lock.
    #[default]
    Tolerated,
    Refused,
    /// It finds out what the source is now, in order to pin it.
    Added,
}

#[derive(Default)]
pub struct Pins {
    lock: Option<Lock>,
    pub(crate) unpinned: Unpinned,
    found: Mutex<BTreeMap<Source, Pin>>,
}

impl Pins {
    pub fn new(lock: Option<Lock>, unpinned: Unpinned) -> Self {
        Self { lock, unpinned, found: Mutex::default() }
    }

    pub(crate) fn get(&self, source: &Source, reporter: &Reporter) -> Result<Option<Pin>> {
        let pin = self.lock.as_ref().and_then(|lock| lock.get(source));
        match (pin, self.unpinned, &self.lock) {
            (None, Unpinned::Refused, None) => Err(stale(format!("there is no {FILE_NAME} to pin {source}"))),
            (None, Unpinned::Refused, Some(_)) => {
                Err(stale(format!("{FILE_NAME} is stale: it does not pin {source}")))
            }
            (None, Unpinned::Tolerated, Some(_)) => {
                reporter.warn(format!("{FILE_NAME} does not pin {source}; `settle lock` adds it"));
                Ok(None)
            }
            _ => Ok(pin.cloned()),
        }
    }

    pub(crate) fn record(&self, source: Source, pin: Pin) {
        self.found.lock().insert(source, pin);
    }

    /// Returns each source that has been read, with what it was.
    pub fn found(&self) -> BTreeMap<Source, Pin> {
        self.found.lock().clone()
    }

    /// Under `--locked`, fails if the lock has a source for `user` that was not read. All its addons must have been.
    pub fn check_for_leftovers(&self, user: &str) -> Result<()> {
        let found = self.found.lock();
        let lock = self.lock.as_ref().filter(|_| self.unpinned == Unpinned::Refused);
        match lock.and_then(|lock| lock.sources_of(user).find(|source| !found.contains_key(source))) {
            Some(source) => Err(stale(format!("{FILE_NAME} is stale: nothing uses {source} any more"))),
            None => Ok(()),
        }
    }
}

fn stale(message: String) -> Error {
    Error::input(message).hint("run `settle lock`")
}

/// Fails unless what was received has the digest that the lock has for it.
pub(crate) fn verify(source: &Source, pin: &Pin, received: &str) -> Result<()> {
    if pin.pin == received {
        return Ok(());
    }
    Err(Error::input(format!("{source} does not match its digest in {FILE_NAME}"))
        .details([format!("expected {}", pin.pin), format!("received {received}")])
        .hint("find out why it has changed; `settle lock --update` accepts it"))
}

/// Returns a URL as a lock or a message may have it. A user name and a query can be secret, so the first is left out, and a
/// digest stands for the second.
pub(crate) fn public_url(url: &str) -> String {
    let Some((scheme @ ("https" | "http"), rest)) = url.split_once("://") else { return url.into() };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let authority = rest.split('/').next().unwrap_or_default();
    let rest = &rest[authority.rfind('@').map_or(0, |at| at + 1)..];
    let query = if query.is_empty() { String::new() } else { format!("?{}", short_digest(query)) };
    format!("{scheme}://{rest}{query}")
}
