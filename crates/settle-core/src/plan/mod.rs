//! The plan: what to apply, and what each step waits for. It is plain data.
//!
//! Steps are numbered. The objects come first; the numbers after them are milestones, which stand
//! for a group ("addon certs is ready") so that ordering two groups does not take an edge per pair.

mod admission;
mod declared;
mod graph;
mod identity;
mod references;
mod schedule;

use std::{collections::HashMap, fmt};

pub use schedule::Schedule;
use serde::Serialize;

use crate::{GroupKind, Object, ObjectId, Result, event::Reporter};

pub type Step = usize;

/// Objects that share a default namespace and can be named in `needs`.
#[derive(Debug, Clone, Default)]
pub struct Addon {
    pub name: String,
    pub namespace: String,
    /// As with kubectl's `-n`: an object that names another namespace is an error.
    pub enforce_namespace: bool,
    pub needs: Vec<String>,
    pub objects: Vec<Object>,
}

#[derive(Debug)]
pub struct Plan {
    pub objects: Vec<Object>,
    pub milestones: Vec<String>,
    pub edges: Vec<Edge>,
    /// Every step, each after all that it waits for.
    pub order: Vec<Step>,
}

/// `after` starts once `before` has passed `gate`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Edge {
    pub before: Step,
    pub after: Step,
    pub gate: Gate,
    pub reason: Reason,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Gate {
    Applied,
    Ready,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    Namespace,
    Definition,
    ApiService,
    ServiceAccount,
    Role,
    Permissions,
    Config,
    OptionalConfig,
    Claim,
    Class,
    Limits,
    Policy,
    Backend,
    BeforeWebhook,
    Webhook,
    DependsOn,
    SyncWave,
    Needs,
    Member,
}

impl Reason {
    /// Whether the order is only better with this edge, so that it yields rather than close a cycle.
    fn is_preference(self) -> bool {
        use Reason::*;
        matches!(
            self,
            Permissions | OptionalConfig | Class | Limits | Policy | Backend | BeforeWebhook | Webhook
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Namespace => "its namespace",
            Self::Definition => "defines its kind",
            Self::ApiService => "serves its kind",
            Self::ServiceAccount => "its service account",
            Self::Role => "the role that it grants",
            Self::Permissions => "its permissions",
            Self::Config => "config that it reads",
            Self::OptionalConfig => "optional config that it reads",
            Self::Claim => "a claim that it mounts",
            Self::Class => "its class",
            Self::Limits => "limits on its pods",
            Self::Policy => "admission policy",
            Self::Backend => "its backend",
            Self::BeforeWebhook => "goes in before its addon's webhooks",
            Self::Webhook => "a webhook for its kind",
            Self::DependsOn => "depends-on annotation",
            Self::SyncWave => "sync-wave annotation",
            Self::Needs => "needs",
            Self::Member => "part of it",
        })
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Applied => "applied",
            Self::Ready => "ready",
        })
    }
}

impl Plan {
    /// `is_namespaced` answers for kinds that a cluster knows and the input does not define.
    pub fn new(
        mut addons: Vec<Addon>,
        is_namespaced: impl Fn(&GroupKind) -> Option<bool>,
        reporter: &Reporter,
    ) -> Result<Self> {
        let objects = identity::resolve(&mut addons, is_namespaced)?;
        let input = Input::new(&objects);
        let mut draft = Draft { first_milestone: objects.len(), ..Draft::default() };
        references::add_edges(&input, &mut draft);
        admission::add_edges(&input, &mut draft);
        declared::add_edges(&input, &addons, &mut draft, reporter)?;

        let mut plan = Self { objects, milestones: draft.milestones, edges: draft.edges, order: Vec::new() };
        graph::sort(&mut plan)?;
        Ok(plan)
    }

    pub fn steps(&self) -> usize {
        self.objects.len() + self.milestones.len()
    }

    pub fn label(&self, step: Step) -> String {
        match self.objects.get(step) {
            Some(object) => object.id.to_string(),
            None => self.milestones[step - self.objects.len()].clone(),
        }
    }

    /// For each step, the edges that it waits on.
    pub fn prerequisites(&self) -> Vec<Vec<Edge>> {
        let mut by_step = vec![Vec::new(); self.steps()];
        self.edges.iter().for_each(|edge| by_step[edge.after].push(*edge));
        by_step
    }
}

/// The objects, indexed for the rules that infer edges.
struct Input<'a> {
    objects: &'a [Object],
    by_id: HashMap<&'a ObjectId, Step>,
    by_kind: HashMap<(&'a str, &'a str), Vec<Step>>,
}

impl<'a> Input<'a> {
    fn new(objects: &'a [Object]) -> Self {
        let mut input = Self { objects, by_id: HashMap::new(), by_kind: HashMap::new() };
        for (step, object) in objects.iter().enumerate() {
            input.by_id.insert(&object.id, step);
            input.by_kind.entry(object.id.kind.pair()).or_default().push(step);
        }
        input
    }

    fn all(&self) -> impl Iterator<Item = (Step, &'a Object)> + use<'a> {
        self.objects.iter().enumerate()
    }

    fn find(&self, (group, kind): (&str, &str), namespace: &str, name: &str) -> Option<Step> {
        self.by_id.get(&ObjectId::new(group, kind, namespace, name)).copied()
    }

    fn of_kind(&self, kind: (&'a str, &'a str)) -> impl Iterator<Item = (Step, &'a Object)> {
        self.by_kind.get(&kind).into_iter().flatten().map(|&step| (step, &self.objects[step]))
    }
}

#[derive(Default)]
struct Draft {
    first_milestone: Step,
    milestones: Vec<String>,
    edges: Vec<Edge>,
}

impl Draft {
    fn wait(&mut self, after: Step, before: impl IntoIterator<Item = Step>, gate: Gate, reason: Reason) {
        self.edges.extend(before.into_iter().map(|before| Edge { before, after, gate, reason }));
    }

    fn milestone(&mut self, label: String) -> Step {
        self.milestones.push(label);
        self.first_milestone + self.milestones.len() - 1
    }
}

#[cfg(test)]
mod tests;
