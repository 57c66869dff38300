//! The plan: what to apply, and what each step waits for. It is plain data.
//!
//! Steps are numbered. The objects come first; the numbers after them are milestones, which stand
//! for a group ("addon certs is ready") so that ordering two groups does not take an edge per pair.

mod admission;
mod backend;
mod declared;
mod graph;
mod hooks;
mod identity;
mod input;
mod references;
mod rights;
mod schedule;
mod webhooks;

use std::{collections::BTreeMap, fmt};

pub use backend::Backend;
pub use schedule::Schedule;
use serde::Serialize;
use serde_json::Value;
pub use webhooks::Exemptions;

use self::{
    backend::Survey,
    input::ObjectIndex,
    rights::{Rights, Subject},
};
use crate::{GroupKind, Json, Object, ObjectId, Result, chart::Release, event::Reporter, kinds};

pub type StepId = usize;

/// Objects that share a default namespace and can be named in `needs`.
#[derive(Debug, Clone, Default)]
pub struct Addon {
    pub name: String,
    pub namespace: String,
    /// As with kubectl's `-n`: an object that names another namespace is an error.
    pub enforce_namespace: bool,
    pub needs: Vec<String>,
    pub objects: Vec<Object>,
    /// For a chart: what to remember once it has settled.
    pub release: Option<Release>,
}

#[derive(Debug)]
pub struct Plan {
    pub objects: Vec<Object>,
    pub milestones: Vec<String>,
    pub edges: Vec<Edge>,
    /// Every step, each after all that it waits for.
    pub order: Vec<StepId>,
    pub exemptions: Exemptions,
    rights: BTreeMap<StepId, Rights>,
}

/// `after` starts once `before` has passed `gate`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Edge {
    pub before: StepId,
    pub after: StepId,
    pub gate: Gate,
    pub reason: Reason,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Gate {
    Applied,
    /// It is applied, and if it is a workload, one of its pods exists.
    Created,
    Ready,
    /// It has had its chance to register webhooks. This gate is apart from the others.
    Registered,
}

impl Gate {
    fn implies(self, other: Self) -> bool {
        self == other || (other < self && self != Self::Registered)
    }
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
    Registrar,
    Conversion,
    Hook,
    DependsOn,
    SyncWave,
    Needs,
    Member,
}

impl Reason {
    /// Zero for an edge that must hold. The others yield rather than close a cycle, the highest first.
    fn weakness(self) -> u8 {
        use Reason::*;
        match self {
            Permissions => 1,
            Hook => 2,
            OptionalConfig | Class | Limits | Backend | BeforeWebhook => 3,
            Policy | Conversion => 4,
            Webhook => 5,
            Registrar => 6,
            _ => 0,
        }
    }

    /// Whether the edge follows from what the waiting object itself names.
    fn is_reference(self) -> bool {
        self <= Self::Limits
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
            Self::BeforeWebhook => "a webhook's backend needs it",
            Self::Webhook => "a webhook that intercepts it or its pods",
            Self::Registrar => "may register a webhook that intercepts it",
            Self::Conversion => "converts its version",
            Self::Hook => "the order of its chart's hooks",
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
            Self::Created => "created",
            Self::Ready => "ready",
            Self::Registered => "up",
        })
    }
}

impl Plan {
    /// `is_namespaced` answers for kinds that a cluster knows and the input does not define. Nothing waits
    /// for the webhooks that `skipped` names.
    pub fn new(
        mut addons: Vec<Addon>,
        is_namespaced: impl Fn(&GroupKind) -> Option<bool>,
        skipped: &[String],
        reporter: &Reporter,
    ) -> Result<Self> {
        let objects = identity::resolve(&mut addons, is_namespaced)?;
        let input = ObjectIndex::new(&objects);
        let mut draft = Draft { first_milestone: objects.len(), ..Draft::default() };
        references::add_edges(&input, &mut draft);
        let rights = Rights::of_workloads(&input, &draft.edges);
        let survey = Survey::new(&input, &rights, &draft.edges);
        admission::add_edges(&input, &mut draft);
        declared::add_edges(&input, &addons, &mut draft, reporter)?;
        let exemptions = webhooks::add_edges(&input, &survey, skipped, &mut draft, reporter);

        hooks::add_edges(&input, &exemptions, &mut draft);

        let Draft { milestones, edges, .. } = draft;
        let mut plan = Self { objects, milestones, edges, order: Vec::new(), exemptions, rights };
        let yielded = graph::sort(&mut plan)?;
        webhooks::yield_to_cycles(&mut plan, &yielded, reporter);
        Ok(plan)
    }

    /// The part of the input that stands behind a configuration found in the cluster.
    pub fn backend_of(&self, configuration: &Value) -> Backend {
        let id = ObjectId::of(configuration);
        match self.exemptions.backends.iter().find(|(step, _)| self.objects[**step].id == id) {
            Some((_, backend)) => backend.clone(),
            None => Survey::new(&ObjectIndex::new(&self.objects), &self.rights, &self.edges)
                .backend(configuration),
        }
    }

    /// Whether the input expressly lets one of its workloads change this object.
    pub fn has_controller_for(&self, id: &ObjectId, plural: &str) -> bool {
        let subject = Subject { group: &id.kind.group, plural, namespace: &id.namespace, name: &id.name };
        self.rights.values().any(|rights| rights.allow_expressly(rights::CHANGE, subject))
    }

    /// Whether `config`, which is at step `defined` if the input has it, is a Secret that this workload may
    /// fill in for itself: a placeholder, or else one that it has the right to write.
    pub fn is_filled_in_by(&self, workload: StepId, config: &ObjectId, defined: Option<StepId>) -> bool {
        let subject =
            Subject { namespace: &config.namespace, name: &config.name, ..Subject::any("", "secrets") };
        let is_blank = |secret: &Value| {
            secret["data"]
                .fields()
                .chain(secret["stringData"].fields())
                .all(|(_, value)| value.text().is_empty())
        };
        config.kind.pair() == kinds::SECRET
            && match defined {
                Some(step) => is_blank(&self.objects[step].body),
                None => self.rights.get(&workload).is_some_and(|rights| rights.allow(rights::WRITE, subject)),
            }
    }

    pub fn steps(&self) -> usize {
        self.objects.len() + self.milestones.len()
    }

    pub fn label(&self, step: StepId) -> String {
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

#[derive(Default)]
struct Draft {
    first_milestone: StepId,
    milestones: Vec<String>,
    edges: Vec<Edge>,
}

impl Draft {
    fn wait(&mut self, after: StepId, before: impl IntoIterator<Item = StepId>, gate: Gate, reason: Reason) {
        self.edges.extend(before.into_iter().map(|before| Edge { before, after, gate, reason }));
    }

    fn milestone(&mut self, label: String) -> StepId {
        self.milestones.push(label);
        self.first_milestone + self.milestones.len() - 1
    }
}

#[cfg(test)]
mod tests;
