//! The life of one Cluster resource: a pass, then watching until there is reason for the next.

use std::{pin::pin, sync::Arc, time::Duration};

use serde_json::Value;
use settle_core::{
    Error, Json, Result,
    event::{Action, Event, Reporter},
};
use settle_engine::{CLEANUP_TIMEOUT, Interrupt};
use settle_providers::Reconciler;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{Operator, inputs::Inputs, status_store::ResourceStatusStore};
use crate::{Converge, api};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// How long a pass may keep its slot while others wait. It doubles each time that it was not enough.
const FIRST_TURN: Duration = Duration::from_secs(10);
const MAX_TURN: Duration = Duration::from_secs(160);
/// A cluster that stays ready for less is being fought over, and is backed off from.
const CALM: Duration = Duration::from_secs(10);

/// How a round ended.
enum Requeue {
    /// At once, with a longer turn.
    Resume,
    Again,
    BackOff,
    /// There is nothing to do until the resource changes.
    Rest,
}

struct Reconcile<'a> {
    operator: &'a Operator,
    resource: &'a Value,
    interrupt: &'a Interrupt,
}

/// Runs until the sender of `latest` is dropped.
pub(super) async fn run(operator: Arc<Operator>, mut latest: watch::Receiver<Value>) {
    loop {
        let resource = latest.borrow_and_update().clone();
        let mut inputs = Inputs::watch(&operator.client, &resource).await;
        let folder = tempfile::tempdir()
            .map_err(|error| Error::failed(format!("cannot make a temporary folder: {error}")));
        let request = folder
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|folder| inputs.request(&resource, &operator.settings, folder.path()));
        let (mut pause, mut turn) = (FIRST_PAUSE, FIRST_TURN);
        let mut changed = pin!(async {
            tokio::select! {
                changed = latest.changed() => changed.is_ok(),
                () = inputs.changed() => true,
            }
        });
        let still_exists = loop {
            let interrupt = Interrupt::default();
            let round = Reconcile { operator: &operator, resource: &resource, interrupt: &interrupt };
            let mut running = Box::pin(round.run(
                request.clone().map(|request| Converge { interrupt: interrupt.clone(), ..request }),
                turn,
            ));
            let wait = tokio::select! {
                next = &mut running => match next {
                    Requeue::Resume => {
                        turn = MAX_TURN.min(turn * 2);
                        Duration::ZERO
                    }
                    Requeue::Again => {
                        (pause, turn) = (FIRST_PAUSE, FIRST_TURN);
                        Duration::ZERO
                    }
                    Requeue::BackOff => {
                        pause = MAX_PAUSE.min(pause * 2);
                        pause.mul_f64(0.25 + fastrand::f64() / 4.0)
                    }
                    Requeue::Rest => Duration::MAX,
                },
                still_exists = &mut changed => {
                    wind_down(running, &interrupt).await;
                    break still_exists;
                }
            };
            if let Ok(still_exists) = timeout(wait, &mut changed).await {
                break still_exists;
            }
        };
        if !still_exists {
            return;
        }
    }
}

/// Lets `work` give back its lease.
async fn wind_down(work: impl Future, interrupt: &Interrupt) {
    tokio::select! {
        _ = work => {}
        () = interrupt.raise() => {}
        () = sleep(CLEANUP_TIMEOUT * 2) => {}
    }
}

impl Reconcile<'_> {
    async fn run(&self, request: Result<Converge>, turn: Duration) -> Requeue {
        let (metrics, slot) = (&self.operator.metrics, self.operator.concurrency_limit.take().await);
        let outcome = {
            let (mut pass, _counted) = (Box::pin(metrics.time(self.pass(&request))), metrics.in_flight());
            tokio::select! {
                outcome = &mut pass => outcome,
                () = self.operator.concurrency_limit.wanted_after(turn) => {
                    wind_down(pass, self.interrupt).await;
                    return Requeue::Resume;
                }
            }
        };
        drop(slot);
        match (outcome, request) {
            (Ok(true), Ok(request)) => self.watch(&request).await,
            (Ok(_), _) => Requeue::Rest,
            (Err(error), _) => {
                self.say(&error.to_string());
                Requeue::BackOff
            }
        }
    }

    /// Returns whether there is now a ready cluster to watch.
    async fn pass(&self, request: &Result<Converge>) -> Result<bool> {
        let Some(mut status_store) = ResourceStatusStore::open(&self.operator.client, self.resource).await?
        else {
            return Ok(false);
        };
        let (deletes, is_going) =
            (self.resource["spec"]["deletionPolicy"] == "Delete", self.resource.is_terminating());
        if !(deletes && is_going) {
            status_store.set_finalizer(deletes).await?;
        }
        if is_going && !deletes {
            return Ok(false);
        }
        let reporter = self.reporter();
        let mut reconciler = Reconciler::open(Box::new(status_store), &reporter).await?;
        if is_going {
            reconciler.begin_deletion().await?;
        }
        let mut slot = Some(reconciler);
        let outcome = match request {
            Ok(request) if is_going => api::cluster::down(request, &mut slot, &reporter).await,
            Ok(request) => return api::cluster::up(request, slot, &reporter).await.map(|_| true),
            Err(error) => Err(error.clone()),
        };
        if let (Err(error), Some(mut reconciler)) = (&outcome, slot) {
            reconciler
                .conclude(Some(Err(error
                    .clone()
                    .maybe_hint(is_going.then(|| "`deletionPolicy: Orphan` lets it go as it is".into())))))
                .await?;
        }
        outcome.map(|()| false)
    }

    async fn watch(&self, request: &Converge) -> Requeue {
        let started = Instant::now();
        if let Err(error) = Box::pin(api::cluster::monitor(request, &Reporter::silent())).await {
            let degrade = async {
                let Some(status_store) =
                    ResourceStatusStore::open(&self.operator.client, self.resource).await?
                else {
                    return Ok(());
                };
                Reconciler::open(Box::new(status_store), &self.reporter()).await?.mark_degraded(error).await
            };
            degrade.await.unwrap_or_else(|error: Error| self.say(&error.to_string()));
        }
        if started.elapsed() < CALM { Requeue::BackOff } else { Requeue::Again }
    }

    fn say(&self, message: &str) {
        self.operator.reporter.note(format!(
            "{}/{}: {message}",
            self.resource.namespace(),
            self.resource.name()
        ));
    }

    /// Passes on what changes something, under the resource's name.
    fn reporter(&self) -> Reporter {
        let (log, name) = (
            self.operator.reporter.clone(),
            format!("{}/{}", self.resource.namespace(), self.resource.name()),
        );
        Reporter::new(move |event| match event {
            Event::Warning { message, .. } => log.warn(format!("{name}: {message}")),
            Event::Phase { phase, operation, .. } => {
                log.note(format!("{name}: {phase:?} {}", operation.as_deref().unwrap_or_default()).trim_end())
            }
            Event::Object { object, action, reason, .. } if *action != Action::Unchanged => {
                log.note(format!("{name}: {action:?} {object} {reason}").trim_end())
            }
            _ => {}
        })
    }
}
