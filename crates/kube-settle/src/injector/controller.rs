//! The injector's controller. It reconciles the webhook's CA bundle, the Secrets in each namespace, and the pull
//! secrets that each service account lists.

use std::{convert::Infallible, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use serde_json::{Value, json};
use settle_core::{
    Json,
    admission::MUTATING,
    credentials::{self, INJECTED_KEY, NAME, SECRETS},
    kinds, ownership,
};
use settle_engine::MAX_IN_FLIGHT;
use settle_kube::{
    ApiError, Resource,
    cache::{Cache, StoreId},
};
use tokio::time::sleep;

use super::{certificate::BUNDLE_LOAD_TIME, context::Injector};

/// How long the controller waits before it reconciles again after a write has failed.
const REQUEUE_DELAY: Duration = Duration::from_secs(2);

/// Watches the objects that the injector maintains, and corrects those that differ from its settings.
pub(super) struct Controller<'a> {
    injector: &'a Injector,
    cache: Cache,
    /// The store that holds the addon's MutatingWebhookConfiguration.
    configuration: StoreId,
    namespaces: StoreId,
    accounts: StoreId,
    /// One store for each name in [`SECRETS`], which holds the Secrets of that name in all namespaces.
    secrets: [StoreId; SECRETS.len()],
}

/// A request to the API server that is sent when it is awaited.
type PendingWrite<'a> = BoxFuture<'a, Result<WriteOutcome, ApiError>>;

/// What a successful write has done.
enum WriteOutcome {
    /// The API server has returned `object`, which belongs in the cache's `store`.
    Stored {
        store: StoreId,
        object: Value,
    },
    Deleted,
}

/// Says when the controller should reconcile next.
#[derive(PartialEq)]
enum Requeue {
    /// Nothing is left to do until an object, the token or a certificate changes.
    OnChange,
    /// A write has failed, and is tried again after [`REQUEUE_DELAY`] even if nothing changes.
    AfterDelay,
}

impl<'a> Controller<'a> {
    /// Starts the controller's watches. Nothing is written yet.
    pub(super) fn new(injector: &'a Injector) -> Self {
        let mut cache = Cache::new(&injector.client);
        let all = |kind: (&str, &str)| Resource::v1(kind).in_namespace("");
        Self {
            injector,
            configuration: cache.watch(all(MUTATING).named(NAME)),
            namespaces: cache.watch(all(kinds::NAMESPACE)),
            accounts: cache.watch(all(("", "ServiceAccount"))),
            secrets: SECRETS.map(|name| cache.watch(all(kinds::SECRET).named(name))),
            cache,
        }
    }

    /// Waits for the cache to sync, reconciles once, and gives API servers time to load the CA bundle.
    pub(super) async fn reconcile_at_startup(&mut self) {
        while !self.is_synced() {
            self.cache.changed().await;
        }
        self.reconcile().await;
        if self.live_configuration().is_some() {
            sleep(BUNDLE_LOAD_TIME).await;
        }
    }

    /// Reconciles whenever a watched object, the registry's token or a certificate changes.
    pub(super) async fn run(&mut self) -> Infallible {
        let mut token = self.injector.token.subscribe();
        let mut certificates = self.injector.certificates.changes();
        loop {
            let requeue = if self.is_synced() { self.reconcile().await } else { Requeue::OnChange };
            tokio::select! {
                _ = self.cache.changed() => {}
                _ = token.changed() => {}
                _ = certificates.changed() => {}
                () = sleep(REQUEUE_DELAY), if requeue == Requeue::AfterDelay => {
                    tracing::debug!("requeued after a failed write");
                }
            }
        }
    }

    fn is_synced(&self) -> bool {
        [self.configuration, self.namespaces, self.accounts]
            .iter()
            .chain(&self.secrets)
            .all(|store| self.cache[*store].is_synced())
    }

    fn live_configuration(&self) -> Option<&Value> {
        self.cache[self.configuration].objects().next()
    }

    /// Sends every write that is needed. Their results go into the cache at once, so that the next reconcile does not
    /// repeat a write that the watch has yet to report.
    async fn reconcile(&mut self) -> Requeue {
        let results: Vec<_> =
            stream::iter(self.pending_writes()).buffer_unordered(MAX_IN_FLIGHT).collect().await;
        let mut requeue = Requeue::OnChange;
        for result in results {
            match result {
                Ok(WriteOutcome::Stored { store, object }) => self.cache.record_write(store, object),
                Ok(WriteOutcome::Deleted) => {}
                Err(error) => {
                    requeue = Requeue::AfterDelay;
                    let is_cache_behind = matches!(error.code(), Some(404 | 409));
                    if !is_cache_behind {
                        self.injector.reporter.warn(error.to_string());
                    }
                }
            }
        }
        requeue
    }

    /// Returns the writes that would make the cluster match the settings. There are none while the webhook
    /// configuration is absent, so that the controller recreates nothing while the addon is being removed.
    fn pending_writes(&self) -> Vec<PendingWrite<'_>> {
        let mut writes = Vec::new();
        let Some(configuration) = self.live_configuration() else { return writes };
        if let Some(write) = self.ca_bundle_write(configuration) {
            writes.push(write);
        }
        for namespace in self.cache[self.namespaces].objects() {
            if !namespace.is_terminating() {
                writes.extend(self.secret_writes(namespace));
            }
        }
        writes.extend(self.cache[self.accounts].objects().filter_map(|account| self.account_write(account)));
        writes
    }

    /// Returns the patch that adds the injector's certificates to each webhook's CA bundle, if any is missing.
    fn ca_bundle_write<'s>(&'s self, configuration: &'s Value) -> Option<PendingWrite<'s>> {
        let mut webhooks = configuration["webhooks"].clone();
        for webhook in webhooks.as_array_mut()? {
            if let Some(client_config) = webhook.get_mut("clientConfig")
                && let Some(bundle) =
                    self.injector.certificates.updated_bundle(client_config["caBundle"].text())
            {
                client_config["caBundle"] = bundle.into();
            }
        }
        if webhooks == configuration["webhooks"] {
            return None;
        }
        Some(self.patch(self.configuration, configuration, json!({"webhooks": webhooks})))
    }

    /// Returns the writes that give a namespace the Secrets that it should have, and delete those that it should not.
    fn secret_writes(&self, namespace: &Value) -> Vec<PendingWrite<'_>> {
        let desired_secrets = if self.injector.settings.is_eligible(namespace) {
            self.injector.desired_secrets(namespace.name())
        } else {
            Vec::new()
        };
        let mut writes = Vec::new();
        for (name, store) in SECRETS.into_iter().zip(self.secrets) {
            let desired = desired_secrets.iter().find(|secret| secret.name() == name);
            let live = self.cache[store].get(namespace.name(), name);
            match (desired, live) {
                // A Secret without the injector's label belongs to someone else.
                (_, Some(live)) if live.label(INJECTED_KEY).is_none() => {}
                (Some(desired), Some(live)) if live["data"] == desired["data"] => {}
                (Some(desired), _) => writes.push(self.apply_secret(store, desired.clone())),
                (None, Some(live)) => writes.push(self.delete_secret(live)),
                (None, None) => {}
            }
        }
        writes
    }

    /// Returns the patch that adds the pull secret to a service account or removes it, if either is needed.
    fn account_write<'s>(&'s self, account: &'s Value) -> Option<PendingWrite<'s>> {
        // `imagePullSecrets` can only be replaced as a whole. If a manifest that Settle applies sets it, a patch would
        // undo that manifest, so the account is left alone and only its pods get the pull secret.
        let is_set_by_manifest =
            ownership::our_fields(account).is_some_and(|fields| fields["f:imagePullSecrets"].is_object());
        if is_set_by_manifest {
            return None;
        }
        let settings = &self.injector.settings;
        let namespace = self.cache[self.namespaces].get("", account.namespace())?;
        let needs_pull_secret = settings.is_eligible(namespace) && settings.registry.is_some();
        let pull_secrets = credentials::pull_secrets(account, needs_pull_secret)?;
        Some(self.patch(self.accounts, account, json!({"imagePullSecrets": pull_secrets})))
    }

    fn apply_secret(&self, store: StoreId, secret: Value) -> PendingWrite<'_> {
        let client = &self.injector.client;
        async move {
            let written = client.apply(&Resource::v1(kinds::SECRET), &secret).await?;
            Ok(WriteOutcome::Stored { store, object: written.object })
        }
        .boxed()
    }

    fn delete_secret<'s>(&'s self, live: &'s Value) -> PendingWrite<'s> {
        let client = &self.injector.client;
        async move {
            client.delete(&Resource::v1(kinds::SECRET), live, None).await?;
            Ok(WriteOutcome::Deleted)
        }
        .boxed()
    }

    /// Returns a write that patches `live`, and fails with a conflict if the object has changed since it was cached.
    fn patch<'s>(&'s self, store: StoreId, live: &'s Value, mut patch: Value) -> PendingWrite<'s> {
        patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        let client = &self.injector.client;
        let resource = self.cache[store].query().resource.clone();
        async move {
            let written = client.patch(&resource, live, patch).await?;
            Ok(WriteOutcome::Stored { store, object: written.object })
        }
        .boxed()
    }
}
