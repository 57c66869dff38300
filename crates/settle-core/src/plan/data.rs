//! A finished plan, and the questions that a run asks of it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    backend::{Backend, Dependencies, Exemptions},
    edge::{Edge, StepId},
    index::ObjectIndex,
    permissions::{self, Permissions, Target},
};
use crate::{Json, Object, ObjectId, chart::Release, kinds};

/// The objects to apply, and what each must wait for.
#[derive(Debug)]
pub struct Plan {
    pub objects: Vec<Object>,
    /// The label of each milestone, such as `addon certs`.
    pub milestones: Vec<String>,
    pub edges: Vec<Edge>,
    /// Every step, sorted so that each comes after all that it waits for.
    pub order: Vec<StepId>,
    pub exemptions: Exemptions,
    /// The release of each addon that is a chart, by the addon's name.
    pub releases: BTreeMap<String, Release>,
    /// What the input's RBAC lets each workload do.
    pub(super) permissions: BTreeMap<StepId, Permissions>,
}

impl Plan {
    /// Returns the names of the addons. A chart counts even if it has nothing but hooks, of which none is due.
    pub fn addons(&self) -> BTreeSet<&str> {
        self.objects
            .iter()
            .map(|object| &*object.addon)
            .chain(self.releases.keys().map(String::as_str))
            .collect()
    }

    /// Returns the part of the input that serves a webhook configuration, which may itself be in the cluster
    /// and not in the input.
    pub fn backend_of(&self, configuration: &Value) -> Backend {
        let id = ObjectId::of(configuration);
        match self.exemptions.backends.iter().find(|(step, _)| self.objects[**step].id == id) {
            Some((_, backend)) => backend.clone(),
            None => Dependencies::new(&ObjectIndex::new(&self.objects), &self.permissions, &self.edges)
                .backend(configuration),
        }
    }

    /// Returns true if the input lets one of its workloads change this object, by a rule that names the
    /// object's API group.
    pub fn has_controller_for(&self, id: &ObjectId, plural: &str) -> bool {
        let target = Target { group: &id.kind.group, plural, namespace: &id.namespace, name: &id.name };
        self.permissions.values().any(|permissions| permissions.allow_by_group(permissions::CHANGE, target))
    }

    /// Returns true if `config` is a Secret that this workload may fill in for itself. If the input has the
    /// Secret, at the step `defined`, it must be an empty placeholder. If not, the workload must have
    /// permission to write it.
    pub fn is_filled_in_by(&self, workload: StepId, config: &ObjectId, defined: Option<StepId>) -> bool {
        if config.kind.pair() != kinds::SECRET {
            return false;
        }
        if let Some(step) = defined {
            let secret = &self.objects[step].body;
            let mut values = secret["data"].fields().chain(secret["stringData"].fields());
            return values.all(|(_, value)| value.text().is_empty());
        }
        let target =
            Target { namespace: &config.namespace, name: &config.name, ..Target::any("", "secrets") };
        self.permissions.get(&workload).is_some_and(|granted| granted.allow(permissions::WRITE, target))
    }

    /// Returns the number of steps, objects and milestones together.
    pub fn steps(&self) -> usize {
        self.objects.len() + self.milestones.len()
    }

    /// Returns the objects with their steps, in [`Self::order`]. It leaves out the milestones, which have no object.
    pub fn objects_in_order(&self) -> impl Iterator<Item = (StepId, &Object)> {
        self.order.iter().filter_map(|&step| Some((step, self.objects.get(step)?)))
    }

    /// Returns the name of a step for messages.
    pub fn label(&self, step: StepId) -> String {
        match self.objects.get(step) {
            Some(object) => object.id.to_string(),
            None => self.milestones[step - self.objects.len()].clone(),
        }
    }

    /// Returns, for each step, the edges that make it wait.
    pub fn prerequisites(&self) -> Vec<Vec<Edge>> {
        let mut by_step = vec![Vec::new(); self.steps()];
        for edge in &self.edges {
            by_step[edge.after].push(*edge);
        }
        by_step
    }

    /// Returns the steps that `step` waits for, directly or through others. `prerequisites` is the result of
    /// [`Self::prerequisites`].
    pub fn ancestors(step: StepId, prerequisites: &[Vec<Edge>]) -> BTreeSet<StepId> {
        let mut ancestors = BTreeSet::new();
        let mut queue = vec![step];
        while let Some(next) = queue.pop() {
            queue.extend(
                prerequisites[next].iter().map(|edge| edge.before).filter(|before| ancestors.insert(*before)),
            );
        }
        ancestors
    }
}
