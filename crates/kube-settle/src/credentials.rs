//! What a run does for the credentials addon, besides applying it. See [`settle_core::credentials`].

use std::{collections::BTreeSet, path::Path, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use settle_core::{
    Error, Json, Location, Object, ObjectId, Result,
    admission::{MUTATING, Request},
    cluster_file::ClusterFile,
    credentials::{self, Developer, Host, MARK, NAME, Settings},
    event::{Action, Reporter},
    kinds,
    plan::Addon,
    pod_spec,
    text::count,
};
use settle_kube::{ApiError, Client, Resource};
use settle_providers::Provider;

use crate::engine::{IN_FLIGHT, KindRef, NameOrSelector, Target};

const MAX_NAMED: usize = 50;
const LISTING: Duration = Duration::from_secs(10);

/// The addon of a cluster file, with its files read.
pub(crate) struct Credentials {
    pub(crate) settings: Settings,
    addon: Addon,
    image: String,
    location: Location,
}

impl Credentials {
    pub(crate) fn of(
        file: &ClusterFile,
        only: &[String],
        folder: &Path,
        developer: &Developer,
        provider: &dyn Provider,
    ) -> Result<Option<Self>> {
        let mut enabled = file
            .spec
            .addons
            .iter()
            .enumerate()
            .filter(|(_, addon)| addon.enabled && (only.is_empty() || only.contains(&addon.name)));
        let Some((index, addon, spec)) =
            enabled.find_map(|(index, addon)| Some((index, addon, addon.credentials.as_ref()?)))
        else {
            return Ok(None);
        };
        let (location, is_private) =
            (file.locate(&format!("/spec/addons/{index}/credentials")), provider.injector_url().is_some());
        let read = |path: &Path| std::fs::File::open(path).and_then(settle_sources::read_bounded);
        let folder = std::path::absolute(folder.join(".")).unwrap_or_else(|_| folder.into());
        let settings =
            spec.settings(&folder, developer, is_private, read).map_err(|error| error.at(&location))?;
        if !is_private && spec.image.is_none() {
            return Err(Error::input("the injector runs in a pod here, and needs an `image`")
                .at(&location)
                .hint("build Settle's Dockerfile, and push it where the cluster can pull it"));
        }
        let addon = Addon {
            name: addon.name.clone(),
            namespace: NAME.into(),
            needs: addon.needs.clone(),
            ..Addon::default()
        };
        Ok(Some(Self { settings, addon, image: spec.image.clone().unwrap_or_default(), location }))
    }

    pub(crate) fn addon(&self, provider: &dyn Provider) -> Addon {
        let url = provider.injector_url();
        let object = |body: Value| Object::new(body, self.location.clone());
        let objects = credentials::objects(
            &self.settings,
            &url.as_deref().map_or(Host::Pod(&self.image), Host::Process),
        );
        Addon { objects: objects.into_iter().map(object).collect(), ..self.addon.clone() }
    }
}

/// The pods that should have credentials and do not. There are none without the addon.
async fn missed(client: &Client) -> Result<Vec<Value>, ApiError> {
    let Some(configuration) = client.get(&Resource::v1(MUTATING), "", NAME).await? else {
        return Ok(Vec::new());
    };
    let is_meant = |namespace: &Value, pod: Option<&Value>| {
        configuration["webhooks"]
            .items()
            .iter()
            .any(|webhook| Request::pod(namespace.name(), pod).is_intercepted_by(webhook, &[namespace]))
    };
    let mut missed = Vec::new();
    for namespace in client
        .list(&Resource::v1(kinds::NAMESPACE).in_namespace(""))
        .await?
        .iter()
        .filter(|namespace| is_meant(namespace, None))
    {
        let running = Resource::v1(kinds::POD)
            .in_namespace(namespace.name())
            .with_fields("status.phase!=Succeeded,status.phase!=Failed");
        let lacks = |pod: &Value| {
            [MARK, "kubernetes.io/config.mirror"].iter().all(|key| pod.annotation(key).is_none())
                && !pod.is_terminating()
        };
        missed.extend(
            client
                .list(&running)
                .await?
                .into_iter()
                .filter(|pod| lacks(pod) && is_meant(namespace, Some(pod))),
        );
    }
    Ok(missed)
}

/// Other people's Secrets under the names of the injector's, which it leaves alone.
async fn namesakes(client: &Client) -> Vec<ObjectId> {
    let mut found = Vec::new();
    for name in credentials::SECRETS {
        let scope = Resource::v1(kinds::SECRET).in_namespace("").named(name).with_labels(format!("!{MARK}"));
        found.extend(client.list(&scope).await.unwrap_or_default().iter().map(ObjectId::of));
    }
    found
}

/// A cluster that cannot be asked has nothing to add to the run's own verdict.
pub(crate) async fn name_missed(client: &Client, reporter: &Reporter) {
    if crate::deadline::outage(client).is_some() {
        return;
    }
    let Ok(Ok(pods)) = tokio::time::timeout(LISTING, missed(client)).await else { return };
    for secret in tokio::time::timeout(LISTING, namesakes(client)).await.unwrap_or_default() {
        reporter.warn(format!(
            "{secret} is not the injector's, and pods get it in place of credentials; rename it"
        ));
    }
    for pod in pods.iter().take(MAX_NAMED) {
        let advice = if restartable_owner(pod).is_some() {
            "`settle up --restart-missed` replaces it"
        } else {
            "delete it and make it anew"
        };
        reporter.warn(format!("{} started without credentials; {advice}", ObjectId::of(pod)));
    }
    if pods.len() > MAX_NAMED {
        reporter.warn(format!("{} in all started without credentials", count(pods.len(), "pod")));
    }
}

fn restartable_owner(pod: &Value) -> Option<ObjectId> {
    pod_spec::workload_of(pod).filter(|owner| {
        matches!(owner.kind.pair(), kinds::DEPLOYMENT | kinds::STATEFUL_SET | kinds::DAEMON_SET)
    })
}

/// Restarts their owners as `kubectl rollout restart` does, and returns those to wait for.
pub(crate) async fn restart_missed(client: &Client, reporter: &Reporter) -> Result<Vec<Target>> {
    let pods =
        missed(client).await.map_err(|error| error.while_trying_to("list the pods without credentials"))?;
    let restart = json!({"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": format!("{:.3}", client.now())}}}}});
    let mut targets = Vec::new();
    for owner in pods.iter().filter_map(restartable_owner).collect::<BTreeSet<_>>() {
        let (resource, failed) = (Resource::v1(owner.kind.pair()), |error: ApiError| {
            error.while_trying_to(&format!("restart {owner}"))
        });
        let Some(live) = client.get(&resource, &owner.namespace, &owner.name).await.map_err(failed)? else {
            continue;
        };
        client.patch(&resource, &live, restart.clone()).await.map_err(failed)?;
        reporter.object(&owner, Action::Updated, "restarts, since its pods have no credentials");
        targets.push(Target {
            kind: KindRef::Exact(owner.kind, "v1".into()),
            namespace: owner.namespace,
            choice: NameOrSelector::Name(owner.name),
            location: None,
        });
    }
    Ok(targets)
}

/// Removes what the injector has added to namespaces and service accounts.
pub(crate) async fn remove_traces(client: &Client, reporter: &Reporter) -> Result<()> {
    let (secrets, accounts) = (&Resource::v1(kinds::SECRET), &Resource::v1(("", "ServiceAccount")));
    let unlist = async |account: &Value, list: Value| {
        let patch = json!({"metadata": {"resourceVersion": account["metadata"]["resourceVersion"]}, "imagePullSecrets": list});
        match client.patch(accounts, account, patch).await {
            // The next pass sees it as it is now.
            Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error),
            _ => Ok(()),
        }
    };
    let remove = async {
        loop {
            let all = client.list(&accounts.in_namespace("")).await?;
            let patches: Vec<_> = all
                .iter()
                .filter_map(|account| Some(unlist(account, credentials::pull_secrets(account, false)?)))
                .collect();
            if patches.is_empty() {
                break;
            }
            stream::iter(patches).buffer_unordered(IN_FLIGHT).try_collect::<()>().await?;
        }
        for secret in client
            .list(&secrets.in_namespace("").with_labels(MARK))
            .await?
            .iter()
            .filter(|secret| credentials::SECRETS.contains(&secret.name()))
        {
            client.delete(secrets, secret, None).await?;
            reporter.object(&ObjectId::of(secret), Action::Deleted, "");
        }
        Ok(())
    };
    remove.await.map_err(|error: ApiError| error.while_trying_to("remove the credentials from namespaces"))
}
