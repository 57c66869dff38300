//! The verdict on the cluster itself: `/readyz`, nodes, API servers, APIServices and kube-system.

mod api_servers;

use std::{collections::HashSet, time::Duration};

use serde_json::Value;
use settle_core::{
    GroupKind, Json, ObjectId, Problem,
    kinds::{API_SERVICE, DAEMON_SET, DEPLOYMENT, STATEFUL_SET},
    timestamps,
    verdict::{State, Verdict},
};
use settle_kube::{Health, ListQuery, cache::StoreId};

use self::api_servers::ApiServers;
use super::{
    view::{ClusterView, ViewUpdate},
    watchlist::{KindRef, NameOrSelector, Purpose, Target, Waiter},
};

const CONTROL_PLANE_LABELS: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

/// What a cluster must have. Counts mean "at least".
#[derive(Debug, Clone, Default)]
pub(crate) struct ClusterRequirements {
    /// Without a count, every node that has registered must be ready.
    pub(crate) nodes: Option<usize>,
    pub(crate) control_planes: Option<usize>,
    pub(crate) api_servers: Option<usize>,
    /// Nothing says that this cluster is meant to have no nodes.
    pub(crate) needs_a_node: bool,
    pub(crate) system_workloads: bool,
}

/// One part of the progress line, such as `nodes 2/3`.
struct Count {
    what: &'static str,
    have: usize,
    want: usize,
}

#[derive(Default)]
struct Nodes {
    ready: usize,
    control_planes: usize,
    /// Those that are neither ready nor waived, with the reason.
    unready: Vec<(ObjectId, String)>,
}

pub(super) struct ClusterCheck {
    expected: ClusterRequirements,
    node_feed: StoreId,
    nodes: Nodes,
    api_servers: ApiServers,
    pub(super) system: Waiter,
    /// `None` while some part cannot be seen.
    verdict: Option<Verdict>,
    shown: Option<Verdict>,
}

impl ClusterCheck {
    /// `except` are the objects that the run judges anyway.
    pub(super) fn start(
        expected: ClusterRequirements,
        except: HashSet<ObjectId>,
        view: &mut ClusterView,
    ) -> Self {
        let workloads =
            [DEPLOYMENT, DAEMON_SET, STATEFUL_SET].into_iter().filter(|_| expected.system_workloads);
        let targets = workloads.chain([API_SERVICE]).map(|(group, kind)| Target {
            kind: KindRef::Exact(GroupKind::new(group, kind), "v1".into()),
            namespace: "kube-system".into(),
            choice: NameOrSelector::Selector(String::new()),
            location: None,
        });
        Self {
            system: Waiter::start(targets.collect(), Purpose::Cluster { except }, view),
            node_feed: view.cache.watch(ListQuery::nodes_in_brief()),
            expected,
            nodes: Nodes::default(),
            api_servers: ApiServers::default(),
            verdict: None,
            shown: None,
        }
    }

    pub(super) fn on_news(&mut self, news: &ViewUpdate, view: &mut ClusterView) {
        self.system.on_news(news, view);
        if news.changes.iter().any(|change| change.store == self.node_feed) {
            self.nodes = self.count_nodes(view);
        }
        self.update(view);
    }

    pub(super) fn on_tick(&mut self, view: &mut ClusterView) {
        self.system.on_tick(view);
        self.update(view);
    }

    pub(super) fn update(&mut self, view: &ClusterView) {
        self.verdict = self.evaluate(view);
        if let Some(verdict) = self.verdict.as_ref().filter(|verdict| self.shown.as_ref() != Some(verdict)) {
            view.reporter.cluster(verdict.state, &verdict.reason);
            self.shown = Some(verdict.clone());
        }
    }

    fn count_nodes(&self, view: &ClusterView) -> Nodes {
        let mut nodes = Nodes::default();
        for node in view.cache[self.node_feed].objects() {
            let Some(verdict) = view.evaluate(self.node_feed, &(String::new(), node.name().into())) else {
                continue;
            };
            if verdict.state == State::Ready {
                nodes.ready += 1;
                nodes.control_planes +=
                    usize::from(CONTROL_PLANE_LABELS.iter().any(|label| node.label(label).is_some()));
            } else if !verdict.state.passes() {
                nodes.unready.push((ObjectId::of(node), verdict.reason));
            }
        }
        nodes
    }

    fn wanted_nodes(&self) -> usize {
        let registered = self.nodes.ready + self.nodes.unready.len();
        self.expected.nodes.unwrap_or(registered.max(self.expected.needs_a_node.into()))
    }

    fn evaluate(&mut self, view: &ClusterView) -> Option<Verdict> {
        let api_servers =
            self.expected.api_servers.map(|want| Some((self.api_servers.count(want, view)?, want)));
        if let Some(error) = view.cache[self.node_feed].lasting_refusal() {
            return Some(Verdict::failed(format!("cannot list the nodes: {error}")));
        }
        match *view.client.health().borrow() {
            Health::Ready => {}
            Health::Unknown => return None,
            _ => return Some(Verdict::pending("the API server is not ready")),
        }
        if !view.cache[self.node_feed].is_synced() || !self.system.is_conclusive() {
            return None;
        }

        let mut counts = vec![Count { what: "nodes", have: self.nodes.ready, want: self.wanted_nodes() }];
        counts.extend(self.expected.control_planes.map(|want| Count {
            what: "control planes",
            have: self.nodes.control_planes,
            want,
        }));
        if let Some(counted) = api_servers {
            counts.push(counted.map(|(have, want)| Count { what: "API servers", have, want })?);
        }
        let (services, workloads): (Vec<_>, Vec<_>) =
            self.system.verdicts().partition(|(id, _)| id.kind.pair() == API_SERVICE);
        let tally = |what, verdicts: Vec<(_, &Verdict)>| Count {
            what,
            have: verdicts.iter().filter(|(_, verdict)| verdict.state.passes()).count(),
            want: verdicts.len(),
        };
        counts.push(tally("kube-system workloads", workloads));
        counts.extend(Some(tally("APIServices", services)).filter(|count| count.have < count.want));

        counts.retain(|count| count.want > 0);
        let parts: Vec<String> =
            counts.iter().map(|Count { what, have, want }| format!("{what} {have}/{want}")).collect();
        let progress = if parts.is_empty() { "the API server is ready".into() } else { parts.join(", ") };
        Some(if counts.iter().all(|count| count.have >= count.want) {
            Verdict::ready(progress)
        } else {
            Verdict::pending(progress)
        })
    }

    pub(super) fn is_ready(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.state.passes())
    }

    pub(super) fn has_failed(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.state == State::Failed)
            || self.system.has_failed()
    }

    pub(super) fn is_conclusive(&self) -> bool {
        self.verdict.is_some() && !self.api_servers.may_find_more()
    }

    pub(super) fn shortfall(&self) -> Option<String> {
        self.shown.as_ref().filter(|verdict| !verdict.state.passes()).map(|verdict| verdict.reason.clone())
    }

    pub(super) fn problems(&self, view: &ClusterView) -> Vec<Problem> {
        let lacks_nodes = self.nodes.ready < self.wanted_nodes()
            || self.expected.control_planes > Some(self.nodes.control_planes);
        let nodes = self.nodes.unready.iter().filter(|_| lacks_nodes);
        nodes
            .map(|(id, reason)| Problem::new(id.clone(), None, reason.clone()))
            .chain(self.system.problems(view))
            .collect()
    }

    /// How long its timestamps show the cluster to have been as it is.
    pub(super) fn unchanged_for(&self, view: &ClusterView) -> Duration {
        let now = view.client.now();
        let age = |object: &Value| {
            timestamps::last_change(object).map(|time| timestamps::age(time, now)).unwrap_or_default()
        };
        let objects = self.system.feeds().chain([self.node_feed]).flat_map(|feed| view.cache[feed].objects());
        // Nothing shows since when an API server other than the one that answers has been up.
        objects.map(age).min().filter(|_| self.expected.api_servers <= Some(1)).unwrap_or_default()
    }
}
