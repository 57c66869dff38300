//! Makes one object in the cluster match its manifest, or finds out what that would change.

use std::time::Duration;

use serde_json::{Value, json};
use settle_core::{
    Json,
    change::{self, ObjectUpdate, WriteDecision, WritePolicy},
    chart,
    desired::Desired,
    event::Action,
};
use tokio::time::{Instant, sleep};

use crate::{
    backoff::Backoff,
    baseline::Baselines,
    client::{Client, Written},
    error::ApiError,
    resource::Resource,
    retry::{self, KnownCause},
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
    pub async fn run(self, client: &Client) -> Result<Outcome, WriteError> {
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

    async fn send(&self, client: &Client, body: Value) -> Result<Written, ApiError> {
        match self.mode {
            WriteMode::Apply => client.apply(&self.resource, &body).await,
            WriteMode::DryRun => client.dry_run_apply(&self.resource, &body).await,
            WriteMode::Inspect => Ok(unsent(body)),
        }
    }

    /// Returns the body to send if the object does not exist yet.
    fn body_for_creation(&self) -> Value {
        match self.desired.stamped(None) {
            Ok((body, _)) => body.into_owned(),
            Err(_) => self.desired.body().clone(),
        }
    }

    async fn create(&self, client: &Client) -> Result<Outcome, WriteError> {
        let mut body = self.body_for_creation();
        body["metadata"]["resourceVersion"] = NO_VERSION.into();
        let written = match self.send(client, body).await {
            // An aggregated API may keep its objects in a store that refuses a version on a new object.
            Err(error)
                if error.code() != Some(409)
                    && retry::known_cause(&error) == Some(KnownCause::ResourceVersion) =>
            {
                self.send(client, self.body_for_creation()).await?
            }
            written => written?,
        };
        Ok(Outcome::new(Action::Created, None, written))
    }

    async fn update(&self, client: &Client, live: &Value) -> Result<Outcome, WriteError> {
        let policy =
            WritePolicy { is_autoscaled: self.is_autoscaled(client, live).await, ..self.policy.clone() };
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
        let error = match self.update_in_place(client, live, update).await {
            Ok(outcome) => return Ok(outcome),
            Err(error) => error,
        };
        let Some(field) = retry::immutable_field(&error) else { return Err(error.into()) };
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
        let ObjectUpdate { mut body, reason, restart_cause, managed_fields } = update;
        if self.mode == WriteMode::Apply {
            if ["data", "binaryData"].iter().any(|field| body[field] != live[field]) {
                self.baselines.record(client, live).await;
            }
            // Settle first takes over the fields of kubectl or Helm, so that the apply removes those that it lacks.
            if let Some(managed_fields) = &managed_fields {
                let metadata = json!({"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": managed_fields});
                let patched = client.patch(&self.resource, live, json!({"metadata": metadata})).await?.object;
                if let Some(version) = body.pointer_mut("/metadata/resourceVersion") {
                    version.clone_from(&patched["metadata"]["resourceVersion"]);
                }
            }
        }
        let mut written = self.send(client, body).await?;
        // A dry run cannot take those fields over, so they are removed here. The server then puts back any defaults.
        if let (WriteMode::DryRun, Some(inherited)) = (self.mode, &managed_fields) {
            let stripped = change::without_inherited(&written.object, inherited);
            written.object = client.dry_run_update(&self.resource, &stripped).await.unwrap_or(stripped);
        }
        Ok(Outcome { reason, restart_cause, ..Outcome::new(Action::Updated, Some(live), written) })
    }

    /// Deletes the object and creates it again, but only if the server would accept the new one.
    async fn recreate(&self, client: &Client, live: &Value, reason: String) -> Result<Outcome, WriteError> {
        let body = self.body_for_creation();
        self.check_creation(client, &body).await?;
        let written = if self.mode == WriteMode::Apply {
            self.delete_and_wait(client, live).await?;
            client.apply(&self.resource, &body).await?
        } else {
            unsent(body)
        };
        Ok(Outcome { reason, recreates: true, ..Outcome::new(Action::Updated, Some(live), written) })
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
        client.delete(&self.resource, live, None).await?;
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

    /// Returns true if a HorizontalPodAutoscaler sets the object's replicas. The server is asked only if the live count
    /// differs from the manifest's.
    async fn is_autoscaled(&self, client: &Client, live: &Value) -> bool {
        let wanted = &self.desired.body()["spec"]["replicas"];
        let current = &live["spec"]["replicas"];
        if current.is_null() || wanted == current {
            return false;
        }
        let query = Resource::v1(("autoscaling", "HorizontalPodAutoscaler")).in_namespace(live.namespace());
        let Ok(autoscalers) = client.list(&query).await else {
            // This user may not list autoscalers, but `managedFields` shows whether one has scaled the object.
            let is_from_autoscaler = |entry: &Value| {
                entry["subresource"] == "scale" && entry["manager"] == "kube-controller-manager"
            };
            return live["metadata"]["managedFields"].items().iter().any(is_from_autoscaler);
        };
        let targets_it = |autoscaler: &Value| {
            let target = &autoscaler["spec"]["scaleTargetRef"];
            target["kind"] == live["kind"] && target["name"] == live.name()
        };
        // An autoscaler does nothing at zero replicas, so the manifest decides when to go to zero and when to come back.
        autoscalers.iter().any(targets_it) && *wanted != 0 && *current != 0
    }
}
