//! Counts the nodes of a cluster that are ready, and those that ought to be.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use settle_core::{
    Json, ObjectId, Problem,
    event::Reporter,
    nodes,
    verdict::{State, Verdict},
};
use settle_kube::{ListQuery, cache::StoreId};

use crate::{
    options::ClusterRequirements,
    readiness::Evaluator,
    view::{Dependents, ViewUpdate},
    webhooks::ProbeOptions,
};

const CONTROL_PLANE_LABELS: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

/// A node that is not ready.
struct UnreadyNode {
    reason: String,
    is_cordoned: bool,
    is_lost: bool,
}

/// The nodes of a cluster, by name and sorted by their verdicts.
pub(super) struct Nodes {
    pub(super) store: StoreId,
    ready: HashSet<String>,
    ready_control_planes: HashSet<String>,
    unready: BTreeMap<String, UnreadyNode>,
    waived: HashSet<String>,
    /// The nodes that have no verdict, because their leases cannot be seen now.
    unobserved: BTreeSet<String>,
    dependents: Dependents<String>,
    /// The nodes of which the user has been told that they are left out.
    warned: HashSet<String>,
}

impl Nodes {
    pub(super) fn start(evaluator: &mut Evaluator) -> Self {
        evaluator.watch_heartbeats();
        Self {
            store: evaluator.view.stores.watch(ListQuery::nodes_in_brief()),
            ready: HashSet::new(),
            ready_control_planes: HashSet::new(),
            unready: BTreeMap::new(),
            waived: HashSet::new(),
            unobserved: BTreeSet::new(),
            dependents: Dependents::default(),
            warned: HashSet::new(),
        }
    }

    pub(super) fn on_update(&mut self, update: &ViewUpdate, evaluator: &Evaluator) {
        let mut names = self.dependents.take_readers_of(&update.changed);
        for event in update.events.iter().filter(|event| event.store == self.store) {
            match &event.key {
                Some(key) => names.extend([key.1.clone()]),
                None => names.extend(evaluator.view.stores[self.store].keys().map(|(_, name)| name.clone())),
            }
        }
        for name in names {
            self.evaluate(name, evaluator);
        }
    }

    /// Evaluates the nodes that are not ready, since time alone can confirm a status.
    pub(super) fn on_tick(&mut self, evaluator: &Evaluator) {
        for name in self.unready.keys().cloned().collect::<Vec<_>>() {
            self.evaluate(name, evaluator);
        }
    }

    /// Returns true if every node has a verdict.
    pub(super) fn is_conclusive(&self) -> bool {
        self.unobserved.is_empty()
    }

    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn ready_control_planes(&self) -> usize {
        self.ready_control_planes.len()
    }

    /// Returns how many nodes must be ready.
    pub(super) fn wanted(&self, requirements: &ClusterRequirements) -> usize {
        let provided = requirements.provided_nodes.map(|count| count.saturating_sub(self.waived.len()));
        requirements.nodes.or(provided).unwrap_or_else(|| {
            let awaited = self.unready.values().filter(|node| !self.is_left_out(node, requirements));
            (self.ready() + awaited.count()).max(requirements.needs_a_node.into())
        })
    }

    /// Warns once of each node that is not ready, and is not waited for although no count of nodes allows for it.
    pub(super) fn warn_of_those_left_out(&mut self, requirements: &ClusterRequirements, reporter: &Reporter) {
        for (name, node) in &self.unready {
            if self.is_left_out(node, requirements) && self.warned.insert(name.clone()) {
                reporter.warn(format!("not waiting for node/{name}: {}", node.reason));
            }
        }
    }

    /// Returns a problem for each node that is not ready, if too few are.
    pub(super) fn problems(&self, requirements: &ClusterRequirements) -> Vec<Problem> {
        let has_enough = self.ready() >= self.wanted(requirements)
            && self.ready_control_planes() >= requirements.control_planes.unwrap_or(0);
        let problem = |(name, node): (&String, &UnreadyNode)| {
            Problem::new(ObjectId::new("", "Node", "", name), None, node.reason.clone())
        };
        if has_enough { Vec::new() } else { self.unready.iter().map(problem).collect() }
    }

    /// Returns true if a node is not among the "all" that must be ready where there is no count.
    fn is_left_out(&self, node: &UnreadyNode, requirements: &ClusterRequirements) -> bool {
        let has_count = requirements.nodes.or(requirements.provided_nodes).is_some();
        let is_out_of_use = node.is_cordoned || (node.is_lost && requirements.tolerates_lost_nodes);
        is_out_of_use && !has_count && !self.ready.is_empty()
    }

    fn evaluate(&mut self, name: String, evaluator: &Evaluator) {
        self.ready.remove(&name);
        self.ready_control_planes.remove(&name);
        self.unready.remove(&name);
        self.waived.remove(&name);
        self.unobserved.remove(&name);
        let Some(node) = evaluator.view.stores[self.store].get("", &name) else { return };
        let verdict = evaluator.evaluate(self.store, &(String::new(), name.clone()), ProbeOptions::default());
        self.dependents.record(&name, evaluator.view.take_reads());
        match verdict {
            None => {
                self.unobserved.insert(name);
            }
            Some(Verdict { state: State::Ready, .. }) => {
                if CONTROL_PLANE_LABELS.iter().any(|label| node.label(label).is_some()) {
                    self.ready_control_planes.insert(name.clone());
                }
                self.ready.insert(name);
            }
            Some(Verdict { state: State::Unverified, .. }) => {
                self.waived.insert(name);
            }
            Some(Verdict { reason, .. }) => {
                let (is_cordoned, is_lost) = (nodes::is_cordoned(node), nodes::is_lost(node));
                self.unready.insert(name, UnreadyNode { reason, is_cordoned, is_lost });
            }
        }
    }
}
