//! Replaces an object that cannot be updated, by deleting it and creating it again.

use std::time::Duration;

use serde_json::Value;
use settle_core::{
    Json,
    desired::{self, SERVER_METADATA},
    event::Action,
    kinds,
};
use tokio::time::{Instant, sleep};

use super::{Outcome, Write, WriteError, WriteMode, unsent};
use crate::{backoff::Backoff, client::Client, error::ApiError, retry};

/// How long a recreation waits for the old object to disappear. After that it fails, so that other writes can go ahead,
/// and the caller tries again later.
const DELETION_TIMEOUT: Duration = Duration::from_secs(5);

impl Write {
    /// Deletes the object and creates it again, but only if the server would accept the new one.
    pub(super) async fn recreate(
        &self,
        client: &Client,
        live: &Value,
        reason: String,
    ) -> Result<Outcome, WriteError> {
        let body = self.desired.for_creation();
        self.check_creation(client, &body).await?;
        let written = if self.mode == WriteMode::Apply {
            self.delete_and_wait(client, live).await?;
            match self.apply(client, &body).await {
                // A Service's addresses are checked only when they are allocated, which the check above never gets to.
                Err(error)
                    if self.resource.kind.pair() == kinds::SERVICE && retry::objector(&error).is_some() =>
                {
                    self.put_back(client, live).await?;
                    return Err(WriteError::Settle {
                        reason: format!("cannot be made anew, so the old Service was put back: {error}"),
                        hint: "choose addresses and node ports that are free and in range".into(),
                    });
                }
                written => written?,
            }
        } else {
            unsent(body)
        };
        Ok(Outcome { reason, recreates: true, ..Outcome::new(Action::Updated, Some(live), written) })
    }

    /// Creates a deleted object again as it was, with the same owners of its fields.
    async fn put_back(&self, client: &Client, deleted: &Value) -> Result<(), ApiError> {
        let mut body = deleted.clone();
        for field in SERVER_METADATA {
            body["metadata"][field].take();
        }
        body["status"].take();
        desired::drop_nulls(&mut body);
        let restored = client.apply(&self.resource, &body).await?.object;
        client
            .set_managed_fields(&self.resource, &restored, &deleted["metadata"]["managedFields"])
            .await
            .map(drop)
    }

    async fn delete_and_wait(&self, client: &Client, live: &Value) -> Result<(), ApiError> {
        client.delete_unchanged(&self.resource, live).await?;
        let started = Instant::now();
        let mut backoff = Backoff::default();
        while client.get(&self.resource, live.namespace(), live.name()).await?.is_some() {
            if started.elapsed() > DELETION_TIMEOUT {
                return Err(ApiError::still_being_deleted());
            }
            sleep(backoff.pause()).await;
        }
        Ok(())
    }
}
