//! Makes one object in the cluster match its manifest, or finds out what that would change.

use std::{borrow::Cow, sync::Arc, time::Duration};

use serde_json::Value;
use settle_core::{
    Json,
    change::{self, ObjectUpdate, WriteDecision, WritePolicy, rewritten, sharing},
    chart,
    desired::{self, Desired, SERVER_METADATA},
    event::Action,
    kinds,
};
use tokio::time::{Instant, sleep};

use crate::{
    autoscalers::Autoscalers,
    backoff::Backoff,
    baseline::Baselines,
    client::{Client, Written},
    error::ApiError,
    resource::Resource,
    retry::{self, KnownCause, Objector},
};

/// No stored object has this resource version, so an apply that names it can create an object but never update one.
const NO_VERSION: &str = "1";
/// How long a recreation waits for the old object to disappear. After that it fails, so that other writes can go ahead,
/// and the caller tries again later.
const DELETION_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WriteMode {
    /// Change the object.
    Apply,
    /// Ask the server what an apply would make of the object.
    DryRun,
    /// Only read the object, and compare it with the manifest.
    Inspect,
}

/// Describes one write. It is plain data until [`Write::run`] is given a client.
pub struct Write {
    pub resource: Resource,
    pub desired: Desired,
    pub policy: WritePolicy,
    pub mode: WriteMode,
    pub baselines: Baselines,
    pub autoscalers: Arc<Autoscalers>,
    /// The object is thought not to exist. That saves a read if it is right, and costs one request if it is wrong.
    pub seems_new: bool,
}

/// What a write has done, or would do.
pub struct Outcome {
    pub action: Action,
    /// Explains the action to the user, if it needs explaining.
    pub reason: String,
    /// The object as it was, if it has been updated.
    pub before: Option<Value>,
    /// The object as it is now. For [`WriteMode::Inspect`] it is the body that an apply would send.
    pub after: Value,
    /// See [`ObjectUpdate::restart_cause`].
    pub restart_cause: Option<String>,
    /// The update deletes the object and creates it again.
    pub recreates: bool,
    /// The warnings that the server sent with its answer.
    pub warnings: Vec<String>,
}

pub enum WriteError {
    /// The API server has refused the write.
    Server(ApiError),
    /// Settle will not make the write, for example because the object belongs to another set.
    Settle { reason: String, hint: String },
}

impl From<ApiError> for WriteError {
    fn from(error: ApiError) -> Self {
        Self::Server(error)
    }
}

impl Outcome {
    fn new(action: Action, before: Option<&Value>, written: Written) -> Self {
        Self {
            action,
            reason: String::new(),
            before: before.cloned(),
            after: written.object,
            restart_cause: None,
            recreates: false,
            warnings: written.warnings,
        }
    }
}

/// Stands in for the server's answer when nothing is sent.
fn unsent(object: Value) -> Written {
    Written { object, created: false, warnings: Vec::new() }
}

impl Write {
    /// Makes the write. Secret values are masked in whatever the server says about it.
    pub async fn run(&self, client: &Client) -> Result<Outcome, WriteError> {
        let mut live = None;
        let result = self.create_or_update(client, &mut live).await;
        let mask = self.desired.mask(live.as_ref());
        match result {
            Ok(mut outcome) => {
                for warning in &mut outcome.warnings {
                    *warning = mask.text(warning);
                }
                Ok(outcome)
            }
            Err(WriteError::Server(error)) => Err(error.masked(&mask).into()),
            Err(error) => Err(error),
        }
    }

    /// Fails if the object would be invalid in `namespace`, which stands in for its own while that does not exist.
    pub async fn validate_in(&self, client: &Client, namespace: &str) -> Result<(), ApiError> {
        let mut body = self.desired.for_creation();
        body["metadata"]["namespace"] = namespace.into();
        match self.check_creation(client, &body).await {
            Err(error) if retry::is_invalid(&error) => Err(error.masked(&self.desired.mask(None))),
            _ => Ok(()),
        }
    }

    /// Reads the object into `live` and writes it, and starts again if someone else has written in between.
    async fn create_or_update(
        &self,
        client: &Client,
        live: &mut Option<Value>,
    ) -> Result<Outcome, WriteError> {
        let body = self.desired.body();
        let mut has_tried_to_create = false;
        let mut backoff = Backoff::default();
        loop {
            if !self.seems_new || has_tried_to_create {
                *live = client.get(&self.resource, body.namespace(), body.name()).await?;
            }
            let attempt = match live.as_ref() {
                None => self.create(client).await,
                Some(live) if live.is_terminating() => return Err(ApiError::still_being_deleted().into()),
                Some(live) => self.update(client, live).await,
            };
            match attempt {
                Err(WriteError::Server(error)) if retry::is_version_conflict(&error) => {}
                // The creation did succeed. Its answer was lost, and the client's retry met the conflict.
                Ok(outcome) if has_tried_to_create && outcome.action == Action::Unchanged => {
                    return Ok(Outcome { action: Action::Created, ..outcome });
                }
                result => return result,
            }
            // The first conflict of a creation only shows that the object exists, so it calls for no pause.
            if live.is_none() && !has_tried_to_create {
                has_tried_to_create = true;
            } else {
                sleep(backoff.pause()).await;
            }
        }
    }

    async fn send(&self, client: &Client, body: &Value) -> Result<Written, ApiError> {
        match self.mode {
            WriteMode::Apply => self.apply(client, body).await,
            WriteMode::DryRun => client.dry_run_apply(&self.resource, body).await,
            WriteMode::Inspect => Ok(unsent(body.clone())),
        }
    }

    /// Applies `body`, and records on a Secret or a ConfigMap which of its values a webhook has rewritten.
    async fn apply(&self, client: &Client, body: &Value) -> Result<Written, ApiError> {
        let mut written = client.apply(&self.resource, body).await?;
        let key = self.desired.digest_key.as_deref();
        // Without the record, the next run only writes the object once more.
        if let Some(record) = rewritten::record(self.desired.body(), body, &written.object, key)
            && let Ok(patched) = client.patch(&self.resource, &written.object, record).await
        {
            written.object = patched.object;
        }
        Ok(written)
    }

    async fn create(&self, client: &Client) -> Result<Outcome, WriteError> {
        let mut body = self.desired.for_creation();
        body["metadata"]["resourceVersion"] = NO_VERSION.into();
        let written = match self.send(client, &body).await {
            // An aggregated API may keep its objects in a store that refuses a version on a new object.
            Err(error)
                if error.code() != Some(409)
                    && retry::known_cause(&error) == Some(KnownCause::ResourceVersion) =>
            {
                self.send(client, &self.desired.for_creation()).await?
            }
            written => written?,
        };
        Ok(Outcome::new(Action::Created, None, written))
    }

    async fn update(&self, client: &Client, live: &Value) -> Result<Outcome, WriteError> {
        let policy = WritePolicy {
            is_autoscaled: self.autoscalers.scale(client, self.desired.body(), live).await,
            is_partial: self.is_partial(client, live).await,
            ..self.policy.clone()
        };
        let update = match change::decide(&self.desired, live, &policy) {
            WriteDecision::None(reason) => {
                return Ok(Outcome { reason, ..Outcome::new(Action::Unchanged, None, unsent(live.clone())) });
            }
            WriteDecision::Refuse { reason, hint } => {
                return Err(WriteError::Settle { reason, hint: hint.into() });
            }
            WriteDecision::Update(update) => update,
        };
        if chart::must_run_again(self.desired.body(), live) {
            return self.recreate(client, live, "a hook, which is made anew for each run".into()).await;
        }
        let field = match update.immutable_field {
            Some(field) => field.to_owned(),
            None => match self.update_in_place(client, live, update).await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => retry::immutable_field(&error).map(str::to_owned).ok_or(error)?,
            },
        };
        let reason = format!("{field} cannot be changed in place");
        match change::may_recreate(self.desired.body(), live, &policy) {
            Ok(()) => self.recreate(client, live, format!("made anew, since {reason}")).await,
            Err(hint) => Err(WriteError::Settle { reason, hint }),
        }
    }

    async fn update_in_place(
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

    /// Deletes the object and creates it again, but only if the server would accept the new one.
    async fn recreate(&self, client: &Client, live: &Value, reason: String) -> Result<Outcome, WriteError> {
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

    /// Fails if the server would refuse to create `body` once the old object is gone.
    async fn check_creation(&self, client: &Client, body: &Value) -> Result<(), ApiError> {
        let Err(error) = client.dry_run_create(&self.resource, body).await else { return Ok(()) };
        // The server looks for a clash of names, or of a Service's addresses, only after all other checks.
        if error.code() == Some(409) || retry::known_cause(&error) == Some(KnownCause::AlreadyAllocated) {
            return Ok(());
        }
        Err(error)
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

    /// Returns true if the manifest is no whole object. The server is asked only where [`sharing`] needs to know.
    async fn is_partial(&self, client: &Client, live: &Value) -> bool {
        self.mode != WriteMode::Inspect
            && sharing::is_first_write_after_kubectl(live)
            && self
                .check_creation(client, self.desired.body())
                .await
                .is_err_and(|error| retry::is_invalid(&error))
    }
}
