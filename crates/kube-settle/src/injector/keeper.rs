//! Keeps the CA bundle, each namespace's Secrets and its service accounts as the settings have them.

use std::{convert::Infallible, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use serde_json::{Value, json};
use settle_core::{
    Json,
    admission::MUTATING,
    credentials::{self, MARK, NAME, SECRETS},
    kinds,
    mask::Mask,
    ownership,
};
use settle_kube::{
    ApiError, Client, Resource,
    cache::{Cache, FeedId},
};
use tokio::time::sleep;

use super::{Injector, certificate::LOADING};
use crate::engine::IN_FLIGHT;

const RETRY: Duration = Duration::from_secs(2);

pub(super) struct Keeper<'a> {
    injector: &'a Injector,
    cache: Cache,
    configuration: FeedId,
    namespaces: FeedId,
    accounts: FeedId,
    secrets: [FeedId; SECRETS.len()],
}

/// A request, and the feed that its answer belongs in.
type Chore<'a> = BoxFuture<'a, Result<Option<(FeedId, Value)>, ApiError>>;

pub(super) async fn store(client: &Client, secret: &Value) -> Result<Value, ApiError> {
    let mut mask = Mask::default();
    mask.add(secret);
    client
        .apply(&Resource::v1(kinds::SECRET), secret)
        .await
        .map(|written| written.object)
        .map_err(|error| error.masked(&mask))
}

impl<'a> Keeper<'a> {
    pub(super) fn new(injector: &'a Injector) -> Self {
        let mut cache = Cache::new(&injector.client);
        let all = |kind: (&str, &str)| Resource::v1(kind).within("");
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
            .all(|feed| self.cache[*feed].is_current())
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
        let answers: Vec<_> = stream::iter(self.chores()).buffer_unordered(IN_FLIGHT).collect().await;
        let went_well = answers.iter().all(Result::is_ok);
        for answer in answers {
            match answer {
                Ok(Some((feed, object))) => self.cache.offer(feed, object),
                Err(error) if !matches!(error.code(), Some(404 | 409)) => {
                    self.injector.reporter.warn(error.to_string())
                }
                _ => {}
            }
        }
        went_well
    }

    /// There are none without the configuration, so that nothing comes back while the addon is being removed.
    fn chores(&self) -> Vec<Chore<'_>> {
        let Injector { client, settings, token, .. } = self.injector;
        let Some(configuration) = self.cache[self.configuration].objects().next() else { return Vec::new() };
        let mut chores = Vec::from_iter(self.publish(configuration));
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
            for (name, feed) in SECRETS.into_iter().zip(self.secrets) {
                match (
                    wanted.iter().find(|secret| secret.name() == name).cloned(),
                    self.cache[feed].get(namespace.name(), name),
                ) {
                    (_, Some(live)) if live.label(MARK).is_none() => {}
                    (Some(secret), live) if live.is_none_or(|live| live["data"] != secret["data"]) => {
                        chores.push(async move { Ok(Some((feed, store(client, &secret).await?))) }.boxed());
                    }
                    (None, Some(live)) => chores.push(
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
            chores.extend(
                pull_secrets
                    .map(|list| self.patch(self.accounts, account, json!({"imagePullSecrets": list}))),
            );
        }
        chores
    }

    fn publish<'s>(&'s self, configuration: &'s Value) -> Option<Chore<'s>> {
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

    fn patch<'s>(&'s self, feed: FeedId, live: &'s Value, mut patch: Value) -> Chore<'s> {
        patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        let (client, resource) = (&self.injector.client, self.cache[feed].scope().resource.clone());
        async move { Ok(Some((feed, client.patch(&resource, live, patch).await?.object))) }.boxed()
    }
}
