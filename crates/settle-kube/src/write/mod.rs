//! Makes one object in the cluster match its manifest, or finds out what that would change.

mod in_place;
mod recreate;

use std::sync::Arc;

use serde_json::Value;
use settle_core::{
    Json,
    change::{self, WriteDecision, WritePolicy, sharing},
    chart,
    desired::Desired,
    event::Action,
    rewritten,
};
use tokio::time::sleep;

use crate::{
    autoscalers::Autoscalers,
    backoff::Backoff,
    baseline::Baselines,
    client::{Client, Written},
    error::ApiError,
    resource::Resource,
    retry::{self, KnownCause},
};

/// No stored object has this resource version, so an apply that names it can create an object but never update one.
const NO_VERSION: &str = "1";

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
    /// See [`change::ObjectUpdate::restart_cause`].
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

    /// Fails if the server would refuse to create `body` once the old object is gone.
    async fn check_creation(&self, client: &Client, body: &Value) -> Result<(), ApiError> {
        let Err(error) = client.dry_run_create(&self.resource, body).await else { return Ok(()) };
        // The server looks for a clash of names, or of a Service's addresses, only after all other checks.
        if error.code() == Some(409) || retry::known_cause(&error) == Some(KnownCause::AlreadyAllocated) {
            return Ok(());
        }
        Err(error)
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
