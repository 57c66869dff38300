//! Updates an existing object, after taking over the fields that the apply must be able to remove.

use std::borrow::Cow;

use serde_json::Value;
use settle_core::{
    change::{self, ObjectUpdate},
    event::Action,
};

use super::{Outcome, Write, WriteMode, unsent};
use crate::{
    client::{Client, Written},
    error::ApiError,
    retry::{self, KnownCause, Objector},
};

impl Write {
    /// Makes the `update` without deleting the object, or predicts it if the mode does not write.
    pub(super) async fn update_in_place(
        &self,
        client: &Client,
        live: &Value,
        update: ObjectUpdate,
    ) -> Result<Outcome, ApiError> {
        let ObjectUpdate { body, reason, restart_cause, managed_fields, .. } = update;
        let written = match self.mode {
            WriteMode::Apply => self.apply_update(client, live, body, managed_fields).await?,
            WriteMode::DryRun => self.dry_run_update(client, live, &body, managed_fields).await?,
            WriteMode::Inspect => unsent(body),
        };
        // This happens if a webhook removes a field of the manifest, which therefore looks like drift on every run.
        if written.object == *live {
            return Ok(Outcome::new(Action::Unchanged, None, written));
        }
        Ok(Outcome { reason, restart_cause, ..Outcome::new(Action::Updated, Some(live), written) })
    }

    /// Stores the `managed_fields`, if there are any, and then applies `body`.
    async fn apply_update(
        &self,
        client: &Client,
        live: &Value,
        mut body: Value,
        managed_fields: Option<Value>,
    ) -> Result<Written, ApiError> {
        if ["data", "binaryData"].iter().any(|field| body[field] != live[field]) {
            self.baselines.record(client, live).await;
        }
        let mut live = Cow::Borrowed(live);
        if let Some(managed_fields) = &managed_fields {
            live = Cow::Owned(self.set_managed_fields(client, &live, managed_fields, &mut body).await?);
        }
        match self.apply(client, &body).await {
            Err(error) if retry::known_cause(&error) == Some(KnownCause::OldVersion) => {
                let relabelled = change::in_version(&live["metadata"]["managedFields"], &body["apiVersion"]);
                self.set_managed_fields(client, &live, &relabelled, &mut body).await?;
                self.apply(client, &body).await
            }
            written => written,
        }
    }

    /// Stores `managed_fields`, and keeps any precondition in `body` true.
    async fn set_managed_fields(
        &self,
        client: &Client,
        live: &Value,
        managed_fields: &Value,
        body: &mut Value,
    ) -> Result<Value, ApiError> {
        let patched = client.set_managed_fields(&self.resource, live, managed_fields).await?;
        if let Some(version) = body.pointer_mut("/metadata/resourceVersion") {
            version.clone_from(&patched["metadata"]["resourceVersion"]);
        }
        Ok(patched)
    }

    /// Returns what [`Self::apply_update`] would make of the object.
    ///
    /// A dry run cannot store `managed_fields` first. So the fields that they would let the apply remove are removed here,
    /// and the server is asked about the result, into which it puts back any defaults.
    async fn dry_run_update(
        &self,
        client: &Client,
        live: &Value,
        body: &Value,
        managed_fields: Option<Value>,
    ) -> Result<Written, ApiError> {
        let current_fields = &live["metadata"]["managedFields"];
        let without_dropped = |object: &Value| {
            change::without_dropped(object, managed_fields.as_ref().unwrap_or(current_fields), body)
        };
        let is_misleading = |error: &ApiError| {
            retry::known_cause(error) == Some(KnownCause::OldVersion)
                || (managed_fields.is_some()
                    && retry::objector(error)
                        .is_some_and(|who| who != Objector::Schema && who != Objector::Rbac))
        };
        let mut written = match client.dry_run_apply(&self.resource, body).await {
            Ok(written) if managed_fields.is_none() => return Ok(written),
            Ok(written) => Written { object: without_dropped(&written.object), ..written },
            Err(error) if is_misleading(&error) => {
                unsent(change::overlay(Some(&without_dropped(live)), body))
            }
            Err(error) => return Err(error),
        };
        change::remove_placeholders(&mut written.object, live, body);
        match client.dry_run_update(&self.resource, &written.object).await {
            Ok(object) => written.object = object,
            // This request needs the right to update, which an apply does without.
            Err(error) if retry::objector(&error).is_some_and(|who| who != Objector::Rbac) => {
                return Err(error);
            }
            Err(_) => {}
        }
        Ok(written)
    }
}
