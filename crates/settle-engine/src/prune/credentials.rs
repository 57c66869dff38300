//! Removes what the credentials injector has added to the cluster by itself, once its addon is pruned.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use settle_core::{
    Json, ObjectId, Result, credentials,
    event::{Action, Reporter},
    kinds,
};
use settle_kube::{ApiError, Client, Resource};

use crate::pacing::MAX_IN_FLIGHT;

const SERVICE_ACCOUNT: (&str, &str) = ("", "ServiceAccount");

/// Takes the injector's pull secret off every service account, and deletes its Secrets from every namespace.
pub(super) async fn remove_injected_objects(client: &Client, reporter: &Reporter) -> Result<()> {
    let remove = async {
        remove_from_service_accounts(client).await?;
        delete_secrets(client, reporter).await
    };
    remove.await.map_err(|error| error.while_trying_to("remove the credentials from namespaces"))
}

/// Repeats until no service account names the pull secret, since one may change while it is being patched.
async fn remove_from_service_accounts(client: &Client) -> Result<(), ApiError> {
    loop {
        let accounts = client.list(&Resource::v1(SERVICE_ACCOUNT).in_namespace("")).await?;
        let patches: Vec<_> = accounts
            .iter()
            .filter_map(|account| {
                Some(set_pull_secrets(client, account, credentials::pull_secrets(account, false)?))
            })
            .collect();
        if patches.is_empty() {
            return Ok(());
        }
        stream::iter(patches).buffer_unordered(MAX_IN_FLIGHT).try_collect::<()>().await?;
    }
}

async fn set_pull_secrets(client: &Client, account: &Value, pull_secrets: Value) -> Result<(), ApiError> {
    let patch = json!({
        "metadata": {"resourceVersion": account["metadata"]["resourceVersion"]},
        "imagePullSecrets": pull_secrets,
    });
    match client.patch(&Resource::v1(SERVICE_ACCOUNT), account, patch).await {
        Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error),
        _ => Ok(()),
    }
}

async fn delete_secrets(client: &Client, reporter: &Reporter) -> Result<(), ApiError> {
    let resource = Resource::v1(kinds::SECRET);
    for secret in client.list(&resource.in_namespace("").with_labels(credentials::INJECTED_KEY)).await? {
        if credentials::SECRETS.contains(&secret.name()) {
            client.delete(&resource, &secret, None).await?;
            reporter.object(&ObjectId::of(&secret), Action::Deleted, "");
        }
    }
    Ok(())
}
