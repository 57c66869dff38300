//! Gets the credentials that a kubeconfig leads to, and renews them when they expire or the server refuses them.
//!
//! The rules are those of client-go. There is one renewal at a time, and it has no time limit, since a person may be
//! logging in. It does not belong to any request, so it goes on when the request that needed it is given up.

mod credential;
mod plugin;
mod source;

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use settle_core::{Result, event::Reporter};
use tokio::time::Instant;

pub(crate) use self::credential::Credential;
use self::source::Source;
use crate::kubeconfig::{Cluster, User};

/// How long a plugin is left alone after the server has refused two of its credentials in a row.
const PAUSE_AFTER_REFUSALS: Duration = Duration::from_secs(60);

pub(crate) struct Login {
    source: Arc<Source>,
    state: Mutex<State>,
}

struct State {
    credential: Arc<Credential>,
    is_refused: bool,
    /// When a credential was last refused, unless the server has accepted one since.
    refused_at: Option<Instant>,
    renewal: Option<Shared<BoxFuture<'static, Result<Arc<Credential>>>>>,
}

impl Login {
    /// Gets the first credential, which runs the plugin if there is one.
    pub(crate) async fn new(user: &User, cluster: &Cluster, reporter: &Reporter) -> Result<Self> {
        let source = Source::new(user, cluster, reporter)?;
        let credential = source.fetch().await?.into();
        let state = State { credential, is_refused: false, refused_at: None, renewal: None };
        Ok(Self { source: source.into(), state: state.into() })
    }

    /// Returns the latest credential at once, whether or not it is still good.
    pub(crate) fn latest(&self) -> Arc<Credential> {
        self.state.lock().credential.clone()
    }

    /// Returns a credential that has neither expired nor been refused, and waits for a new one if need be.
    pub(crate) async fn current(&self) -> Result<Arc<Credential>> {
        let renewal = {
            let mut state = self.state.lock();
            if !state.is_refused && !state.credential.has_expired() {
                return Ok(state.credential.clone());
            }
            let source = self.source.clone();
            let start = || async move { source.fetch().await.map(Arc::new) }.boxed().shared();
            state.renewal.get_or_insert_with(start).clone()
        };
        let renewed = renewal.clone().await;

        // The first to have waited stores the result.
        let mut state = self.state.lock();
        if state.renewal.take_if(|stored| stored.ptr_eq(&renewal)).is_some()
            && let Ok(credential) = &renewed
        {
            state.credential = credential.clone();
            state.is_refused = false;
        }
        renewed
    }

    /// Notes that the server has refused `credential`. Returns true if the next request will have another.
    pub(crate) fn record_refusal(&self, credential: &Arc<Credential>) -> bool {
        let mut state = self.state.lock();
        if state.is_refused || !Arc::ptr_eq(&state.credential, credential) {
            return true;
        }
        let has_just_renewed = state.refused_at.is_some_and(|at| at.elapsed() < PAUSE_AFTER_REFUSALS);
        if !self.source.can_renew() || has_just_renewed {
            return false;
        }
        state.is_refused = true;
        state.refused_at = Some(Instant::now());
        true
    }

    /// Notes that the server has accepted `credential`.
    pub(crate) fn record_success(&self, credential: &Arc<Credential>) {
        let mut state = self.state.lock();
        if !state.is_refused && Arc::ptr_eq(&state.credential, credential) {
            state.refused_at = None;
        }
    }

    /// Returns the name of the plugin, if it is running now.
    pub(crate) fn awaited_plugin(&self) -> Option<String> {
        self.state.lock().renewal.as_ref().and(self.source.plugin_name())
    }
}
