//! Gives the verdict on the cluster itself, from `/readyz`, its nodes, its API servers and its [`system`] objects.

use std::{collections::HashSet, time::Duration};

use serde_json::Value;
use settle_core::{
    ObjectId, Problem,
    event::Reporter,
    timestamps,
    verdict::{State, Verdict},
};
use settle_kube::Health;

use super::{
    api_servers::ApiServers,
    goal::Purpose,
    nodes::Nodes,
    system::{self, SystemPart},
    waiter::Waiter,
};
use crate::{
    options::ClusterRequirements,
    readiness::Evaluator,
    view::{ClusterView, ViewUpdate},
};

/// One part of the progress line, such as `nodes 2/3`.
struct Count {
    what: &'static str,
    have: usize,
    want: usize,
}

/// Checks a cluster against its [`ClusterRequirements`], and reports the verdict as it changes.
pub(crate) struct ClusterCheck {
    requirements: ClusterRequirements,
    reporter: Reporter,
    nodes: Nodes,
    api_servers: ApiServers,
    /// Follows the APIServices, and the cluster's own workloads if they are required.
    pub(crate) system: Waiter,
    /// This is `None` while some part of the cluster cannot be seen.
    verdict: Option<Verdict>,
    last_reported: Option<Verdict>,
}

impl ClusterCheck {
    /// Starts the watches. The objects in `except` are left out, because the run evaluates them anyway.
    pub(crate) fn start(
        requirements: ClusterRequirements,
        except: HashSet<ObjectId>,
        evaluator: &mut Evaluator,
        reporter: &Reporter,
    ) -> Self {
        let targets = system::targets(requirements.system_workloads, &evaluator.view.discovery);
        Self {
            system: Waiter::start(targets, Purpose::Cluster { except }, evaluator, reporter),
            requirements,
            reporter: reporter.clone(),
            nodes: Nodes::start(evaluator),
            api_servers: ApiServers::default(),
            verdict: None,
            last_reported: None,
        }
    }

    pub(crate) fn on_update(&mut self, update: &ViewUpdate, evaluator: &mut Evaluator) {
        self.system.on_update(update, evaluator);
        self.nodes.on_update(update, evaluator);
        self.refresh(&evaluator.view);
    }

    pub(crate) fn on_tick(&mut self, evaluator: &mut Evaluator) {
        self.system.on_tick(evaluator);
        self.nodes.on_tick(evaluator);
        self.refresh(&evaluator.view);
    }

    /// Works out the verdict again, and reports it if it has changed.
    pub(crate) fn refresh(&mut self, view: &ClusterView) {
        self.verdict = self.evaluate(view);
        if let Some(verdict) = &self.verdict
            && self.last_reported.as_ref() != Some(verdict)
        {
            self.reporter.cluster(verdict.state, &verdict.reason);
            self.last_reported = Some(verdict.clone());
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.state.passes())
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.state == State::Failed)
            || self.system.has_failed()
    }

    /// Returns true if there is a verdict, and it does not merely await the renewal of API servers' leases.
    pub(crate) fn is_conclusive(&self) -> bool {
        self.verdict.is_some() && !self.api_servers.may_find_more()
    }

    /// Returns the reason of the latest verdict, if that did not pass.
    pub(crate) fn shortfall(&self) -> Option<&str> {
        self.last_reported
            .as_ref()
            .filter(|verdict| !verdict.state.passes())
            .map(|verdict| verdict.reason.as_str())
    }

    /// Returns the objects that keep the cluster from being ready. Unready nodes count only if too few are ready.
    pub(crate) fn problems(&self, view: &ClusterView) -> Vec<Problem> {
        let mut problems = self.nodes.problems(&self.requirements);
        problems.extend(self.system.problems(view));
        problems
    }

    /// Returns how long the timestamps of its objects show the cluster to have been as it is now.
    pub(crate) fn unchanged_for(&self, view: &ClusterView) -> Duration {
        // Nothing shows since when an API server other than the one that answers has been up.
        if self.requirements.api_servers.is_some_and(|want| want > 1) {
            return Duration::ZERO;
        }
        let age = |object: &Value| {
            let last_change = timestamps::last_change(object);
            last_change.map(|time| timestamps::age(time, view.environment.server_time)).unwrap_or_default()
        };
        let stores = self.system.stores().chain([self.nodes.store]);
        stores.flat_map(|store| view.stores[store].objects()).map(age).min().unwrap_or_default()
    }

    fn evaluate(&mut self, view: &ClusterView) -> Option<Verdict> {
        // API servers are counted first, so that their watches start and no renewal of a lease is missed.
        let api_servers =
            self.requirements.api_servers.map(|want| (self.api_servers.count(want, view), want));
        let nodes = &view.stores[self.nodes.store];
        if let Some(error) = nodes.lasting_refusal(view.now()) {
            return Some(Verdict::failed(format!("cannot list the nodes: {error}")));
        }
        match view.environment.health {
            Health::Ready => {}
            Health::Unknown => return None,
            Health::Unready { .. } | Health::Unreachable(_) => {
                return Some(Verdict::pending("the API server is not ready"));
            }
        }
        if !nodes.is_synced() || !self.nodes.is_conclusive() || !self.system.is_conclusive() {
            return None;
        }
        self.nodes.warn_of_those_left_out(&self.requirements, &self.reporter);

        let mut counts = vec![Count {
            what: "nodes",
            have: self.nodes.ready(),
            want: self.nodes.wanted(&self.requirements),
        }];
        if let Some(want) = self.requirements.control_planes {
            counts.push(Count { what: "control planes", have: self.nodes.ready_control_planes(), want });
        }
        if let Some((have, want)) = api_servers {
            counts.push(Count { what: "API servers", have: have.ok()?, want });
        }
        for part in SystemPart::ALL {
            let count = self.count_system(part);
            if part != SystemPart::ApiServices || count.have < count.want {
                counts.push(count);
            }
        }

        counts.retain(|count| count.want > 0);
        let parts: Vec<String> =
            counts.iter().map(|Count { what, have, want }| format!("{what} {have}/{want}")).collect();
        let reason = if parts.is_empty() { "the API server is ready".into() } else { parts.join(", ") };
        let is_ready = counts.iter().all(|count| count.have >= count.want);
        Some(if is_ready { Verdict::ready(reason) } else { Verdict::pending(reason) })
    }

    fn count_system(&self, part: SystemPart) -> Count {
        let mut count = Count { what: part.name(), have: 0, want: 0 };
        for (_, verdict) in self.system.verdicts().filter(|(id, _)| SystemPart::of(id) == part) {
            count.want += 1;
            count.have += usize::from(verdict.state.passes());
        }
        count
    }
}
