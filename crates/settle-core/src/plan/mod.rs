//! Works out the order in which to apply objects. The result is a [`Plan`], which is plain data.
//!
//! A plan is a graph of numbered steps. The objects come first. The numbers after them are milestones, each
//! of which stands for a group, such as "addon certs is ready", so that ordering two groups does not take an
//! edge for every pair. The modules with an `add_edges` function each infer one sort of edge, and `graph`
//! then breaks cycles and sorts the steps.

mod addon;
mod admission;
mod backend;
mod data;
mod declared;
mod draft;
mod edge;
mod graph;
mod hooks;
mod identity;
mod index;
mod permissions;
mod references;
mod schedule;
mod webhooks;

pub use self::{
    addon::Addon,
    backend::{Backend, Exemptions},
    data::Plan,
    edge::{Edge, Gate, Reason, StepId},
    identity::resolve,
    schedule::Schedule,
};
use self::{backend::Dependencies, draft::Draft, index::ObjectIndex, permissions::Permissions};
use crate::{GroupKind, Result, event::Reporter};

impl Plan {
    /// Plans the addons' objects. `is_namespaced` gives the scope of the kinds that the cluster serves.
    /// Nothing waits for the webhooks that `skipped` names.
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
        let permissions = Permissions::of_workloads(&input, &draft.edges);
        let dependencies = Dependencies::new(&input, &permissions, &draft.edges);
        admission::add_edges(&input, &mut draft);
        declared::add_edges(&input, &addons, &mut draft, reporter)?;
        let exemptions = webhooks::add_edges(&input, &dependencies, skipped, &mut draft, reporter);
        hooks::add_edges(&input, &exemptions, &mut draft);

        let Draft { milestones, edges, .. } = draft;
        let releases = addons.into_iter().filter_map(|addon| Some((addon.name, addon.release?))).collect();
        let mut plan =
            Self { objects, milestones, edges, order: Vec::new(), exemptions, releases, permissions };
        let dropped = graph::sort(&mut plan)?;
        webhooks::exempt_dropped(&mut plan, &dropped, reporter);
        Ok(plan)
    }
}

#[cfg(test)]
mod tests;
