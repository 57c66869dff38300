//! The state that the injector's webhook, controller and renewal loops share.

use std::sync::Arc;

use serde_json::Value;
use settle_core::{credentials::Settings, event::Reporter};
use settle_kube::Client;
use tokio::sync::watch;

use super::certificate::Certificates;

/// The settings, API client and current credentials of a running injector.
pub(super) struct Injector {
    pub(super) client: Client,
    pub(super) settings: Settings,
    pub(super) certificates: Arc<Certificates>,
    /// The latest token for the image registry. It stays `None` if the settings name no registry.
    pub(super) token: watch::Sender<Option<String>>,
    pub(super) reporter: Reporter,
}

impl Injector {
    /// Returns the Secrets that an eligible namespace should have now, with the latest registry token in them.
    pub(super) fn desired_secrets(&self, namespace: &str) -> Vec<Value> {
        self.settings.secrets(namespace, self.token.borrow().as_deref())
    }
}
