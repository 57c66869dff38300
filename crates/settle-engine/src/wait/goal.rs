//! Decides what a waiter makes of one object: whether the object counts, and what its verdict is.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use settle_core::{
    Json, ObjectId,
    expectation::{self, Expectation},
    kinds,
    verdict::{State, Verdict},
};
use settle_kube::{
    Discovery, ListQuery, Lookup,
    cache::{Key, StoreId},
};

use super::system;
use crate::{options::KindRef, readiness::Evaluator, view::NotSynced, webhooks::ProbeOptions};

/// Says why a waiter's targets are waited for.
pub(crate) enum Purpose {
    /// The user named them. They must meet every one of these expectations, or be ready if there are none.
    Requested(Vec<Expectation>),
    /// They are part of the cluster's readiness. A selector may match nothing, and an object that has failed may still
    /// recover. The objects in `except` are left out, because the run evaluates them anyway.
    Cluster { except: HashSet<ObjectId> },
}

/// What a selector's target makes of one object in its store.
pub(super) enum Selection {
    /// The object counts, with this verdict, or with none while it cannot be observed.
    Counts(Option<Verdict>),
    Ignored,
}

/// What the objects of a waiter must come to.
pub(super) struct Goal {
    purpose: Purpose,
    /// When deletion is awaited, the UID of the first object seen under each name. A later one is a different object.
    first_uids: HashMap<ObjectId, String>,
    /// The UIDs of the cluster's Jobs that have been seen to run.
    running_jobs: HashSet<String>,
}

impl Goal {
    pub(super) fn new(purpose: Purpose) -> Self {
        Self { purpose, first_uids: HashMap::new(), running_jobs: HashSet::new() }
    }

    pub(super) fn is_for_cluster(&self) -> bool {
        matches!(self.purpose, Purpose::Cluster { .. })
    }

    /// Returns true if the user asked for these objects to be ready, and not for something else with `--for`.
    pub(super) fn is_readiness(&self) -> bool {
        !self.is_for_cluster() && self.expectations().is_empty()
    }

    /// Returns the verdict on a target that has no object, for the given reason.
    pub(super) fn when_absent(&self, reason: &str) -> Verdict {
        if self.is_deletion() { Verdict::ready(reason) } else { Verdict::pending(reason) }
    }

    /// Returns the verdict on a target whose kind the cluster does not serve. `was_served` says that it did earlier in
    /// this run.
    pub(super) fn when_unserved(&self, kind: &KindRef, was_served: bool, discovery: &Discovery) -> Verdict {
        let (name, suggestion, may_be_mistyped) = match kind {
            KindRef::Exact(kind, _) if !matches!(discovery.find(kind, None), Lookup::Unavailable) => {
                (kind.to_string(), discovery.suggest(kind), discovery.is_mistyped(kind))
            }
            KindRef::Unresolved(word) if !discovery.may_be_unavailable(word) => {
                (word.clone(), discovery.suggest_word(word), true)
            }
            _ => return Verdict::pending("its APIService does not answer"),
        };
        let reason = match suggestion {
            Some(suggestion) => format!("the cluster has no kind {name}; {suggestion}"),
            None => format!("the cluster has no kind {name}"),
        };
        // A typing mistake must not pass for a deletion.
        if self.is_deletion() && may_be_mistyped && !was_served {
            Verdict::failed(reason)
        } else {
            self.when_absent(&reason)
        }
    }

    /// Returns the verdict on an object that a target names, or `None` while it cannot be observed.
    pub(super) fn evaluate_named(
        &mut self,
        id: &ObjectId,
        store: StoreId,
        evaluator: &Evaluator,
    ) -> Option<Verdict> {
        let Some(entry) = evaluator.view.stores[store].entry(&id.namespace, &id.name) else {
            return Some(self.when_absent("does not exist"));
        };
        if self.is_deletion() {
            let first_uid = self.first_uids.entry(id.clone()).or_insert_with(|| entry.object.uid().into());
            if first_uid != entry.object.uid() {
                return Some(Verdict::ready("deleted, and made anew"));
            }
        }
        if !entry.is_deleted {
            self.evaluate(id, store, evaluator)
        } else if self.outlasts_deletion(id) {
            self.evaluate(id, store, evaluator).map(final_verdict)
        } else {
            Some(self.when_absent("deleted"))
        }
    }

    /// Decides whether an object that a selector has matched counts, and gives its verdict.
    pub(super) fn evaluate_selected(
        &mut self,
        id: &ObjectId,
        store: StoreId,
        evaluator: &Evaluator,
    ) -> Selection {
        let Some(entry) = evaluator.view.stores[store].entry(&id.namespace, &id.name) else {
            return Selection::Ignored;
        };
        if matches!(&self.purpose, Purpose::Cluster { except } if except.contains(id)) {
            return Selection::Ignored;
        }
        if self.is_for_cluster() && id.kind.pair() == kinds::JOB && !self.is_bootstrap_job(&entry.object) {
            return Selection::Ignored;
        }
        if entry.is_deleted {
            return if self.outlasts_deletion(id) {
                Selection::Counts(self.evaluate(id, store, evaluator).map(final_verdict))
            } else {
                Selection::Ignored
            };
        }

        let mut verdict = self.evaluate(id, store, evaluator);
        // A failed pod stays around after its controller has replaced it, so its controller decides.
        if self.is_readiness() && id.kind.pair() == kinds::POD && entry.object["status"]["phase"] == "Failed"
        {
            match evaluator.evaluate_controller(&entry.object) {
                Err(NotSynced) => verdict = None,
                Ok(Some(controller)) if controller.state.passes() => return Selection::Ignored,
                Ok(Some(controller)) if controller.state == State::Pending => {
                    verdict = Some(Verdict::pending("has failed, and may yet be replaced"));
                }
                Ok(_) => {}
            }
        }
        let is_waived = verdict.as_ref().is_some_and(|verdict| verdict.is_waived);
        if entry.object.is_terminating() && id.kind.pair() != kinds::JOB && !is_waived {
            verdict = Some(Verdict::pending("is being deleted"));
        }
        if let Some(verdict) = &mut verdict
            && verdict.state == State::Failed
            && self.is_for_cluster()
        {
            verdict.state = State::Pending;
        }
        Selection::Counts(verdict)
    }

    fn evaluate(&self, id: &ObjectId, store: StoreId, evaluator: &Evaluator) -> Option<Verdict> {
        let key: Key = (id.namespace.clone(), id.name.clone());
        let object = evaluator.view.stores[store].entry(&id.namespace, &id.name).map(|entry| &*entry.object);
        let is_waived = || object.is_some_and(|object| evaluator.waives(object));
        match expectation::evaluate_all(self.expectations(), object) {
            Some(verdict) if !is_waived() => Some(verdict),
            _ if self.is_for_cluster() => evaluator.evaluate_for_cluster(store, &key),
            _ => evaluator.evaluate(store, &key, ProbeOptions::default()),
        }
    }

    /// Returns true for a Job in `kube-system` that may be installing a part of the cluster. That leaves out routine work
    /// on a schedule, a Job that is suspended, and one that had ended before it was first seen.
    fn is_bootstrap_job(&mut self, job: &Value) -> bool {
        let is_scheduled = job.controller().is_some_and(|owner| owner["kind"] == "CronJob");
        if is_scheduled || job["spec"]["suspend"] == true {
            return false;
        }
        if job.true_condition("Complete").or(job.true_condition("Failed")).is_none() {
            self.running_jobs.insert(job.uid().into());
        }
        self.running_jobs.contains(job.uid())
    }

    /// Returns true if the objects of this query are left out when this user may not list them.
    pub(super) fn does_without(&self, query: &ListQuery) -> bool {
        self.is_for_cluster() && system::is_optional(query)
    }

    /// Returns true if an object's last state counts after it has been deleted. A Job's does, because its TTL can remove
    /// it the moment that it ends.
    fn outlasts_deletion(&self, id: &ObjectId) -> bool {
        id.kind.pair() == kinds::JOB && !self.is_deletion() && !self.is_for_cluster()
    }

    fn is_deletion(&self) -> bool {
        self.expectations().iter().any(Expectation::is_deletion)
    }

    fn expectations(&self) -> &[Expectation] {
        match &self.purpose {
            Purpose::Requested(expectations) => expectations,
            Purpose::Cluster { .. } => &[],
        }
    }
}

/// Returns the verdict on a Job that has been deleted, given the verdict on its last state.
fn final_verdict(verdict: Verdict) -> Verdict {
    if verdict.state == State::Pending {
        Verdict::failed("it was deleted before it was seen to finish")
    } else {
        verdict
    }
}
