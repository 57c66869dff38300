//! Checks the verdict on a workload against its pods.
//!
//! A workload's status is a count that a controller once made of pods that a kubelet once called ready. It says nothing
//! of a pod that has only just started, keeps crashing, or has lost its node.

use std::time::Duration;

use serde_json::Value;
use settle_core::{
    GroupKind, Json, ObjectId, kinds, nodes, pod_spec, pod_summary, selector, text, timestamps,
    verdict::{self, Context, Rules, State, Verdict},
};
use settle_kube::{
    ListQuery,
    cache::{CachedObject, StoreId},
};

use super::{
    heartbeats::{Heartbeat, Heartbeats},
    pods::{ObservedPod, Pods},
};
use crate::view::{ClusterView, Dependency, NotSynced};

/// How long a new container without a readiness probe must stay up, unless the user says otherwise.
pub(super) const DEFAULT_MIN_UPTIME: Duration = Duration::from_secs(5);
/// The pods of a workload with more replicas than this are not watched.
const MAX_WATCHED_PODS: i64 = 200;
/// By how much timestamps can understate an age. A run that looks only once gives them the benefit of this doubt, so that
/// it agrees with a run that has just watched the whole time pass.
const TIMESTAMP_ERROR: Duration = Duration::from_secs(2);

/// Says whose pods do not count.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Excused {
    WaivedNodes,
    /// Those of dead nodes do not count either, if they belong to a DaemonSet. This suits the check on a cluster, which
    /// counts nodes by themselves.
    WaivedAndDeadNodes,
}

/// What it takes to check one verdict against pods.
pub(super) struct PodCheck<'a> {
    pub(super) view: &'a ClusterView,
    pub(super) rules: &'a Rules,
    pub(super) pods: &'a Pods,
    pub(super) heartbeats: &'a Heartbeats,
    pub(super) min_uptime: Duration,
    /// The run can wait, as opposed to looking only once.
    pub(super) can_wait: bool,
    pub(super) excused: Excused,
}

impl<'a> PodCheck<'a> {
    /// Returns the verdict on an object of `store` once its pods, if it has any, are taken into account.
    pub(super) fn apply(
        &self,
        store: StoreId,
        entry: &CachedObject,
        verdict: Verdict,
    ) -> Result<Verdict, NotSynced> {
        let object = &entry.object;
        let kind = GroupKind::of(object);
        let store = match kind.pair() {
            _ if verdict.is_waived => return Ok(verdict),
            ("apps", _) | ("", "ReplicationController") => return self.workload(entry, verdict),
            kinds::POD if self.is_waived_node(object["spec"]["nodeName"].text())? => {
                return Ok(Verdict::waived(Some("its node is waived")));
            }
            kinds::POD => Some(store),
            _ if kinds::is_built_in(&kind) => return Ok(verdict),
            // The pods of a custom resource are not watched for its sake, but they may be for another reason.
            _ => None,
        };
        if verdict.state != State::Ready {
            return Ok(verdict);
        }
        Ok(self.reason_to_wait(&self.pods_of(object, store))?.unwrap_or(verdict))
    }

    fn workload(&self, entry: &CachedObject, mut verdict: Verdict) -> Result<Verdict, NotSynced> {
        let object = &entry.object;
        let desired =
            object["spec"]["replicas"].as_i64().unwrap_or(object["status"]["desiredNumberScheduled"].int());
        if desired == 0 {
            return Ok(verdict);
        }
        // The watches start while the workload is still pending, so that they do not delay the last verdict.
        if !self.view.has_simulated_nodes {
            let _ = self.view.watch_quietly(Heartbeats::query());
        }
        let store = match (desired <= MAX_WATCHED_PODS).then(|| self.view.watch_pods_of(object)) {
            Some(Ok(Some(store))) => store,
            Some(Err(NotSynced)) if verdict.state.passes() || self.may_excuse_pods() => {
                return Err(NotSynced);
            }
            _ => return Ok(self.without_sight_of_pods(entry, verdict)),
        };
        if !verdict.state.passes() && !self.may_excuse_pods() {
            return Ok(verdict);
        }

        let mut pods = self.pods_of(object, Some(store));
        // A pod that has been relabelled names its owner until that controller lets go of it.
        let selector = selector::of_pods(object).unwrap_or_default();
        pods.retain(|pod| selector::matches(&selector, &pod.labels));
        let claimed = verdict::claimed_pods(object);
        if count_ready(&pods) < claimed {
            // A pod's name shows its Deployment only if its ReplicaSet is named in the usual way.
            pods = self.view.pods_of(object)?.map(|selected| self.pods.among(&selected)).unwrap_or_default();
        }
        let (mut counted, mut excused) = (Vec::new(), Vec::new());
        for pod in pods.iter().copied() {
            if self.is_excused(pod, object)? {
                excused.push(pod);
            } else if pod.summary.is_active {
                counted.push(pod);
            }
        }

        if verdict.state.passes() {
            // A DaemonSet's status leaves out the pods on nodes that it no longer wants.
            let unready = if object["status"]["replicas"] == claimed { count_unready(&counted) } else { 0 };
            let ready = count_ready(&pods).min(desired - unready).max(0);
            if ready < claimed.min(desired) {
                return Ok(Verdict::pending(format!("{ready} of {desired} pods ready")));
            }
        } else if let Some(lenient) = self.without_excused_pods(object, &verdict, &counted, &excused) {
            verdict = lenient;
        } else {
            return Ok(verdict);
        }
        Ok(self.reason_to_wait(&counted)?.unwrap_or(verdict))
    }

    /// Returns the verdict on a workload that is not ready, if only its `excused` pods keep it from being so.
    fn without_excused_pods(
        &self,
        workload: &Value,
        verdict: &Verdict,
        counted: &[&ObservedPod],
        excused: &[&ObservedPod],
    ) -> Option<Verdict> {
        let first = excused.iter().find(|pod| !pod.summary.is_ready)?;
        let are_current = counted.iter().all(|pod| pod.summary.is_current_in(workload));
        let assumed = verdict::with_pods_assumed_ready(workload, count_unready(excused), are_current);
        if count_unready(counted) > 0
            || !verdict::evaluate(&assumed, &Context::default(), self.rules).state.passes()
        {
            return None;
        }
        let node = &first.summary.node;
        Some(match self.is_waived_node(node) {
            Ok(true) => Verdict::waived(Some(&format!("{}, without those on node/{node}", verdict.reason))),
            _ if counted.is_empty() => return None,
            _ => Verdict::ready(format!("{}, since node/{node} is down", verdict.reason)),
        })
    }

    /// Returns a pending verdict if any of these pods is ready by its status, and does not count as ready yet.
    fn reason_to_wait(&self, pods: &[&ObservedPod]) -> Result<Option<Verdict>, NotSynced> {
        let environment = &self.view.environment;
        for ObservedPod { name, summary, restarted, .. } in pods {
            // A container without a start time is still down.
            if let Some(restart) = summary.restart
                && restart.at.is_none_or(|at| restarted.age(at, self.slack(), environment) < restart.hold)
            {
                let hold = text::duration(restart.hold);
                return Ok(Some(Verdict::pending(format!(
                    "pod/{name} has restarted, and must stay ready for {hold}"
                ))));
            }
        }
        if self.view.has_simulated_nodes {
            return Ok(None);
        }

        let ready = || pods.iter().filter(|pod| pod.summary.is_ready);
        for ObservedPod { name, summary, .. } in ready() {
            let node = &summary.node;
            let doubt = match self.heartbeats.of(node, summary.last_transition, self.can_wait, self.view)? {
                Heartbeat::Expired => "whose lease has expired",
                Heartbeat::Postdated => "whose clock is ahead, so that it must be seen to renew its lease",
                Heartbeat::Unconfirmed => "which has not confirmed its status since the API server started",
                Heartbeat::Live | Heartbeat::Hidden | Heartbeat::Missing => continue,
            };
            return Ok(Some(Verdict::pending(format!("pod/{name} is on node/{node}, {doubt}"))));
        }
        let is_new = |pod: &&ObservedPod| {
            let uptime = pod.summary.unprobed_start.map(|at| pod.started.age(at, self.slack(), environment));
            uptime.is_some_and(|uptime| uptime < self.min_uptime)
        };
        Ok(ready().any(is_new).then(|| self.awaiting_uptime()))
    }

    /// Makes a workload whose pods cannot be seen stay up by its own status, which changes whenever a pod comes or goes.
    fn without_sight_of_pods(&self, entry: &CachedObject, verdict: Verdict) -> Verdict {
        let workload = &entry.object;
        let has_no_probe = pod_spec::template(workload)
            .is_some_and(|template| pod_summary::unprobed_containers(&template["spec"]).next().is_some());
        let by_timestamps = timestamps::last_change(workload)
            .map(|time| timestamps::age(time, self.view.environment.server_time) + self.slack());
        let unchanged_for = by_timestamps.unwrap_or_default().max(self.view.now() - entry.changed_at);
        let is_new = has_no_probe && unchanged_for < self.min_uptime && !self.view.has_simulated_nodes;
        if is_new && verdict.state == State::Ready { self.awaiting_uptime() } else { verdict }
    }

    fn awaiting_uptime(&self) -> Verdict {
        let uptime = text::duration(self.min_uptime);
        Verdict::awaiting_uptime(format!("started without a readiness probe, and must stay up for {uptime}"))
    }

    fn slack(&self) -> Duration {
        if self.can_wait { Duration::ZERO } else { TIMESTAMP_ERROR }
    }

    fn pods_of(&self, object: &Value, store: Option<StoreId>) -> Vec<&'a ObservedPod> {
        let id = ObjectId::of(object);
        let pods = self.pods.of(&id, store);
        self.view.record_read(Dependency::Pods(id));
        pods
    }

    fn may_excuse_pods(&self) -> bool {
        self.excused == Excused::WaivedAndDeadNodes || self.may_waive_nodes()
    }

    fn may_waive_nodes(&self) -> bool {
        self.rules.may_waive(&GroupKind::new(kinds::NODE.0, kinds::NODE.1))
    }

    fn is_excused(&self, pod: &ObservedPod, workload: &Value) -> Result<bool, NotSynced> {
        let node = &pod.summary.node;
        if self.excused == Excused::WaivedAndDeadNodes && GroupKind::of(workload).pair() == kinds::DAEMON_SET
        {
            let is_lost = self.view.get_one(ListQuery::nodes_in_brief(), node)?.is_some_and(nodes::is_lost);
            if is_lost || self.heartbeats.of(node, None, false, self.view)? == Heartbeat::Expired {
                return Ok(true);
            }
        }
        self.is_waived_node(node)
    }

    fn is_waived_node(&self, name: &str) -> Result<bool, NotSynced> {
        if name.is_empty() || !self.may_waive_nodes() {
            return Ok(false);
        }
        Ok(match self.view.get_one(ListQuery::nodes_in_brief(), name)? {
            Some(node) => self.rules.waives(&GroupKind::of(node), node),
            // A waiver by name holds even for a node that has gone, or that this user may not read.
            None => self.rules.waives_by_name(&ObjectId::new("", "Node", "", name)),
        })
    }
}

fn count_ready(pods: &[&ObservedPod]) -> i64 {
    pods.iter().map(|pod| i64::from(pod.summary.is_ready)).sum()
}

fn count_unready(pods: &[&ObservedPod]) -> i64 {
    pods.iter().map(|pod| i64::from(!pod.summary.is_ready)).sum()
}
