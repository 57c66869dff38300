//! Keeps the CA bundle, each namespace's Secrets and its service accounts as the settings have them.

use std::{convert::Infallible, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use serde_json::{Value, json};
use settle_core::{
    Json,
    admission::MUTATING,
    credentials::{self, INJECTED_KEY, NAME, SECRETS},
    kinds,
    mask::Mask,
    ownership,
};
use settle_engine::MAX_IN_FLIGHT;
use settle_kube::{
    ApiError, Client, Resource,
    cache::{Cache, StoreId},
};
use tokio::time::sleep;

use super::{Injector, certificate::LOADING};

const RETRY: Duration = Duration::from_secs(2);

pub(super) struct Controller<'a> {
    injector: &'a Injector,
    cache: Cache,
    configuration: StoreId,
    namespaces: StoreId,
    accounts: StoreId,
    secrets: [StoreId; SECRETS.len()],
}

/// A request, and the feed that its answer belongs in.
type PendingWrite<'a> = BoxFuture<'a, Result<Option<(StoreId, Value)>, ApiError>>;

pub(super) async fn store_secret(client: &Client, secret: &Value) -> Result<Value, ApiError> {
    let mut mask = Mask::default();
    mask.add(secret);
    client
        .apply(&Resource::v1(kinds::SECRET), secret)
        .await
        .map(|written| written.object)
        .map_err(|error| error.masked(&mask))
}

impl<'a> Controller<'a> {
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

    fn is_current(&self) -> bool {
        [self.configuration, self.namespaces, self.accounts]
            .iter()
            .chain(&self.secrets)
            .all(|store| self.cache[*store].is_synced())
    }

    /// The first round.
    pub(super) async fn catch_up(&mut self) {
        while !self.is_current() {
            self.cache.changed().await;
        }
        self.round().await;
        if self.cache[self.configuration].objects().next().is_some() {
            sleep(LOADING).await;
        }
    }

    pub(super) async fn keep(&mut self) -> Infallible {
        let (mut token, mut certificates) =
            (self.injector.token.subscribe(), self.injector.certificates.changes());
        loop {
            let went_well = !self.is_current() || self.round().await;
            tokio::select! {
                _ = self.cache.changed() => {}
                _ = token.changed() => {}
                _ = certificates.changed() => {}
                () = sleep(RETRY), if !went_well => {}
            }
        }
    }

    async fn round(&mut self) -> bool {
        let answers: Vec<_> =
            stream::iter(self.pending_writes()).buffer_unordered(MAX_IN_FLIGHT).collect().await;
        let went_well = answers.iter().all(Result::is_ok);
        for answer in answers {
            match answer {
                Ok(Some((store, object))) => self.cache.record_write(store, object),
                Err(error) if !matches!(error.code(), Some(404 | 409)) => {
                    self.injector.reporter.warn(error.to_string())
                }
                _ => {}
            }
        }
        went_well
    }

    /// There are none without the configuration, so that nothing comes back while the addon is being removed.
    fn pending_writes(&self) -> Vec<PendingWrite<'_>> {
        let Injector { client, settings, token, .. } = self.injector;
        let Some(configuration) = self.cache[self.configuration].objects().next() else { return Vec::new() };
        let mut pending_writes = Vec::from_iter(self.publish(configuration));
        let is_eligible = |namespace: &str| {
            self.cache[self.namespaces].get("", namespace).map(|namespace| settings.is_eligible(namespace))
        };

        for namespace in self.cache[self.namespaces].objects().filter(|namespace| !namespace.is_terminating())
        {
            let wanted = if settings.is_eligible(namespace) {
                settings.secrets(namespace.name(), token.borrow().as_deref())
            } else {
                Vec::new()
            };
            for (name, store) in SECRETS.into_iter().zip(self.secrets) {
                match (
                    wanted.iter().find(|secret| secret.name() == name).cloned(),
                    self.cache[store].get(namespace.name(), name),
                ) {
                    (_, Some(live)) if live.label(INJECTED_KEY).is_none() => {}
                    (Some(secret), live) if live.is_none_or(|live| live["data"] != secret["data"]) => {
                        pending_writes.push(
                            async move { Ok(Some((store, store_secret(client, &secret).await?))) }.boxed(),
                        );
                    }
                    (None, Some(live)) => pending_writes.push(
                        async move {
                            client.delete(&Resource::v1(kinds::SECRET), live, None).await.map(|()| None)
                        }
                        .boxed(),
                    ),
                    _ => {}
                }
            }
        }
        for account in self.cache[self.accounts].objects() {
            // The list is replaced as a whole, so where a manifest sets it, only the pods get ours.
            let is_applied =
                ownership::our_fields(account).is_some_and(|fields| fields["f:imagePullSecrets"].is_object());
            let Some(is_eligible) = is_eligible(account.namespace()).filter(|_| !is_applied) else {
                continue;
            };
            let pull_secrets = credentials::pull_secrets(account, is_eligible && settings.registry.is_some());
            pending_writes.extend(
                pull_secrets
                    .map(|list| self.patch(self.accounts, account, json!({"imagePullSecrets": list}))),
            );
        }
        pending_writes
    }

    fn publish<'s>(&'s self, configuration: &'s Value) -> Option<PendingWrite<'s>> {
        let mut webhooks = configuration["webhooks"].clone();
        for client in
            webhooks.as_array_mut()?.iter_mut().filter_map(|webhook| webhook.get_mut("clientConfig"))
        {
            if let Some(bundle) = self.injector.certificates.added_to(client["caBundle"].text()) {
                client["caBundle"] = bundle.into();
            }
        }
        (webhooks != configuration["webhooks"])
            .then(|| self.patch(self.configuration, configuration, json!({"webhooks": webhooks})))
    }

    fn patch<'s>(&'s self, store: StoreId, live: &'s Value, mut patch: Value) -> PendingWrite<'s> {
        patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        let (client, resource) = (&self.injector.client, self.cache[store].query().resource.clone());
        async move { Ok(Some((store, client.patch(&resource, live, patch).await?.object))) }.boxed()
    }
}
