//! Brings one object to what its manifest says, or finds out what that would take.

use std::time::Duration;

use serde_json::{Value, json};
use settle_core::{
    Json,
    change::{self, ObjectUpdate, WriteDecision, WritePolicy},
    chart,
    desired::Desired,
    event::Action,
};

use crate::{ApiError, Baselines, Client, Resource, Written, retry};

/// No stored object has this version, so an apply that names it can create but never update.
const NO_VERSION: &str = "1";
/// How long a deleted object is waited for before its slot goes to other writes.
const GOING: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WriteMode {
    Apply,
    /// Ask the server what an apply would make of it.
    DryRun,
    /// Only read it, and compare.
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

pub struct Outcome {
    pub action: Action,
    pub reason: String,
    pub before: Option<Value>,
    /// For [`Intent::Inspect`], the body that an apply would send.
    pub after: Value,
    /// See [`ObjectUpdate::restart_cause`].
    pub restart_cause: Option<String>,
    pub recreates: bool,
    pub warnings: Vec<String>,
}

pub enum WriteError {
    Server(ApiError),
    Settle { reason: String, hint: String },
}

impl From<ApiError> for WriteError {
    fn from(error: ApiError) -> Self {
        Self::Server(error)
    }
}

impl Outcome {
    fn new(action: Action, before: Option<&Value>, Written { object, warnings, .. }: Written) -> Self {
        Self {
            action,
            reason: String::new(),
            before: before.cloned(),
            after: object,
            restart_cause: None,
            recreates: false,
            warnings,
        }
    }
}

fn unsent(object: Value) -> Written {
    Written { object, created: false, warnings: Vec::new() }
}

impl Write {
    /// Makes the write. Secret values are masked in whatever the server says about it.
    pub async fn run(self, client: &Client) -> Result<Outcome, WriteError> {
        let mut live = None;
        let mut outcome = self.converge(client, &mut live).await;
        let mask = self.desired.mask(live.as_ref());
        match &mut outcome {
            Ok(outcome) => outcome.warnings.iter_mut().for_each(|warning| *warning = mask.text(warning)),
            Err(WriteError::Server(error)) => *error = error.clone().masked(&mask),
            Err(_) => {}
        }
        outcome
    }

    async fn converge(&self, client: &Client, live: &mut Option<Value>) -> Result<Outcome, WriteError> {
        let body = self.desired.body();
        let mut has_tried_to_create = false;
        let mut backoff = retry::Backoff::default();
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
                // Someone else got in between our read and our write.
                Err(WriteError::Server(error)) if error.code() == Some(409) && error.is_about_versions() => {}
                // Our own creation, whose answer was lost.
                Ok(outcome) if has_tried_to_create && outcome.action == Action::Unchanged => {
                    return Ok(Outcome { action: Action::Created, ..outcome });
                }
                outcome => return outcome,
            }
            if live.is_some() || has_tried_to_create {
                tokio::time::sleep(backoff.pause()).await;
            }
            has_tried_to_create |= live.is_none();
        }
    }

    async fn send(&self, client: &Client, body: Value) -> Result<Written, ApiError> {
        match self.mode {
            WriteMode::Apply => client.apply(&self.resource, &body).await,
            WriteMode::DryRun => client.apply_with(&self.resource, &body, "&dryRun=All").await,
            WriteMode::Inspect => Ok(unsent(body)),
        }
    }

    fn fresh_body(&self) -> Value {
        self.desired.stamped(None).map_or_else(|_| self.desired.body().clone(), |(body, _)| body.into_owned())
    }

    async fn create(&self, client: &Client) -> Result<Outcome, WriteError> {
        let mut body = self.fresh_body();
        body["metadata"]["resourceVersion"] = NO_VERSION.into();
        let written = match self.send(client, body).await {
            // An aggregated API may keep its objects in a store that has no use for the version.
            Err(error) if error.code() != Some(409) && error.to_string().contains("resourceVersion") => {
                self.send(client, self.fresh_body()).await
            }
            written => written,
        };
        Ok(Outcome::new(Action::Created, None, written?))
    }

    async fn update(&self, client: &Client, live: &Value) -> Result<Outcome, WriteError> {
        let policy =
            WritePolicy { is_autoscaled: self.is_autoscaled(client, live).await, ..self.policy.clone() };
        let ObjectUpdate { mut body, reason, restart_cause, managed_fields } =
            match change::decide(&self.desired, live, &policy) {
                WriteDecision::None(reason) => {
                    return Ok(Outcome {
                        reason,
                        ..Outcome::new(Action::Unchanged, None, unsent(live.clone()))
                    });
                }
                WriteDecision::Refuse { reason, hint } => {
                    return Err(WriteError::Settle { reason, hint: hint.into() });
                }
                WriteDecision::Update(update) => update,
            };
        if chart::must_run_again(self.desired.body(), live) {
            return self.recreate(client, live, "a hook, which is made anew for each run".into()).await;
        }
        if self.mode == WriteMode::Apply {
            if ["data", "binaryData"].iter().any(|field| body[field] != live[field]) {
                self.baselines.record(client, live).await;
            }
            if let Some(managed_fields) = &managed_fields {
                let metadata = json!({"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": managed_fields});
                let patched = client.patch(&self.resource, live, json!({"metadata": metadata})).await?.object;
                body.pointer_mut("/metadata/resourceVersion")
                    .into_iter()
                    .for_each(|version| version.clone_from(&patched["metadata"]["resourceVersion"]));
            }
        }
        let error = match self.send(client, body).await {
            Ok(mut written) => {
                if let (WriteMode::DryRun, Some(inherited)) = (self.mode, &managed_fields) {
                    // The server puts back the defaults.
                    let stripped = change::without_inherited(&written.object, inherited);
                    written.object =
                        client.dry_run_update(&self.resource, &stripped).await.unwrap_or(stripped);
                }
                return Ok(Outcome {
                    reason,
                    restart_cause,
                    ..Outcome::new(Action::Updated, Some(live), written)
                });
            }
            Err(error) => error,
        };
        let refusal = error.to_string();
        let field = change::immutable_field(&refusal).filter(|_| error.code() == Some(422)).ok_or(error)?;
        let reason = format!("{field} cannot be changed in place");
        match change::may_recreate(self.desired.body(), live, &policy) {
            Ok(()) => self.recreate(client, live, format!("made anew, since {reason}")).await,
            Err(hint) => Err(WriteError::Settle { reason, hint }),
        }
    }

    async fn recreate(&self, client: &Client, live: &Value, reason: String) -> Result<Outcome, WriteError> {
        // The old one goes only if the new one would be accepted, which a clash of names is the last check of.
        loop {
            match client.dry_run_create(&self.resource, &self.fresh_body()).await {
                Err(error) if retry::classify(&error) == retry::RetryClass::Transient => {
                    tokio::time::sleep(retry::Backoff::default().pause_after(&error)).await
                }
                Err(error)
                    if error.code() != Some(409) && !error.to_string().contains("already allocated") =>
                {
                    return Err(error.into());
                }
                _ => break,
            }
        }
        let written = match self.mode {
            WriteMode::Apply => {
                client.delete(&self.resource, live, None).await?;
                let (started, mut backoff) = (tokio::time::Instant::now(), retry::Backoff::default());
                while client.get(&self.resource, live.namespace(), live.name()).await?.is_some() {
                    if started.elapsed() > GOING {
                        return Err(ApiError::still_being_deleted().into());
                    }
                    tokio::time::sleep(backoff.pause()).await;
                }
                client.apply(&self.resource, &self.fresh_body()).await?
            }
            _ => unsent(self.fresh_body()),
        };
        Ok(Outcome { reason, recreates: true, ..Outcome::new(Action::Updated, Some(live), written) })
    }

    /// It is asked only when the count in the manifest is in dispute.
    async fn is_autoscaled(&self, client: &Client, live: &Value) -> bool {
        let wanted = &self.desired.body()["spec"]["replicas"];
        if live["spec"]["replicas"].is_null() || *wanted == live["spec"]["replicas"] {
            return false;
        }
        let targets_it = |autoscaler: &Value| {
            let target = &autoscaler["spec"]["scaleTargetRef"];
            target["kind"] == live["kind"] && target["name"] == live.name()
        };
        match client
            .list(&Resource::v1(("autoscaling", "HorizontalPodAutoscaler")).in_namespace(live.namespace()))
            .await
        {
            // An autoscaler does nothing at zero, so going to it and coming back are the manifest's to decide.
            Ok(autoscalers) => {
                autoscalers.iter().any(targets_it) && *wanted != 0 && live["spec"]["replicas"] != 0
            }
            Err(_) => {
                let is_autoscalers = |entry: &Value| {
                    entry["subresource"] == "scale" && entry["manager"] == "kube-controller-manager"
                };
                live["metadata"]["managedFields"].items().iter().any(is_autoscalers)
            }
        }
    }
}
