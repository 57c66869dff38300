//! The rules by which a member that has left the input is deleted, kept, or only stripped of the set's fields.

use std::{
    collections::{HashMap, HashSet},
    iter,
};

use serde_json::Value;

use super::{
    cascade::Graph,
    contents::Contents,
    markers,
    neighbour::Neighbour,
    options::{InventoryAction, PruneOptions},
    references::Reference,
    rights::Grant,
};
use crate::{Json, ObjectId, change::sharing, keep, kinds, ownership};

/// What to do about one member.
#[derive(Debug, Clone, PartialEq)]
pub enum PruneDecision {
    Delete,
    /// Settle did not make it. It loses the fields that Settle added, and stays.
    Release,
    Keep(Keep),
}

impl PruneDecision {
    /// Says why the object is not deleted, or returns `None` if it is.
    pub fn reason_to_stay(&self) -> Option<&str> {
        match self {
            Self::Delete => None,
            Self::Release => Some("Settle did not make it"),
            Self::Keep(keep) => Some(&keep.reason),
        }
    }
}

/// The decision not to delete an object that has left the input.
#[derive(Debug, Clone, PartialEq)]
pub struct Keep {
    pub reason: String,
    pub inventory_action: InventoryAction,
}

/// The decisions about several members, which hold only together: one may go because another does.
pub struct Ruling {
    /// One decision for each candidate, in their order.
    pub decisions: Vec<PruneDecision>,
    /// For each candidate that is to be deleted, its UID and those of all that goes with it.
    pub casualties: Vec<Vec<String>>,
}

/// Returns the decision that follows from `live` alone, or `None` if it may be deleted as far as that goes.
pub fn objection(live: &Value, options: &PruneOptions) -> Option<PruneDecision> {
    let keep =
        |reason: String, inventory_action| Some(PruneDecision::Keep(Keep { reason, inventory_action }));
    if let Some(release) = options.given_up.get(&ObjectId::of(live)) {
        return keep(format!("someone else has upgraded its {release}"), InventoryAction::Remove);
    }
    let is_in_set = options.owner_label.is_on(live) && ownership::our_fields(live).is_some();
    let is_named = options.named.contains(&ObjectId::of(live));
    if !is_in_set && !is_named && !options.is_in_own_release(live) {
        return keep("it is not in this set any more".into(), InventoryAction::Remove);
    }
    if let Some(marker) = keep::marker(live) {
        return keep(format!("it is marked {marker}"), InventoryAction::MarkSpared);
    }
    if sharing::is_shared(live) {
        return Some(PruneDecision::Release);
    }
    if let Some(tool) = markers::later_tool(live, options).filter(|_| !is_named) {
        return keep(format!("{tool} has taken it over"), InventoryAction::Remove);
    }
    if let Some(data) = markers::any_data_in(live).filter(|_| options.is_rollback && !live.is_terminating()) {
        // If the manifest allows the loss, the next ordinary run deletes the object.
        let action = markers::data_in(live).map_or(InventoryAction::Leave, |_| InventoryAction::MarkSpared);
        return keep(format!("{data} would go with it, and a rollback deletes no data"), action);
    }
    let data = markers::data_in(live).filter(|_| !options.delete_data)?;
    if live.is_terminating() {
        return keep("it is being deleted already".into(), InventoryAction::Remove);
    }
    keep(format!("{data} would go with it; --delete-data deletes it"), InventoryAction::MarkSpared)
}

/// Decides about each of the `candidates`. `gone` holds the UIDs of what the run has deleted already, with all that goes
/// with it, since the garbage collector takes a moment.
///
/// It starts by assuming that every candidate goes. Keeping one may be a reason to keep another, so it repeats until no
/// decision changes.
pub fn decide(
    candidates: &[Value],
    neighbours: &[Neighbour],
    gone: &HashSet<String>,
    options: &PruneOptions,
) -> Ruling {
    let summaries: Vec<Neighbour> =
        candidates.iter().map(|live| Neighbour::of_candidate(live, options)).collect();
    let graph = Graph::new(neighbours.iter().chain(&summaries));
    let mut decisions: Vec<PruneDecision> =
        candidates.iter().map(|live| objection(live, options).unwrap_or(PruneDecision::Delete)).collect();
    loop {
        let mut going: Vec<&str> = gone.iter().map(String::as_str).collect();
        let mut kept = HashSet::new();
        for (live, decision) in candidates.iter().zip(&decisions) {
            match decision {
                PruneDecision::Delete => going.push(live.uid()),
                PruneDecision::Release if sharing::is_part_of_kubernetes(live) => {}
                PruneDecision::Release | PruneDecision::Keep(_) => drop(kept.insert(live.uid())),
            }
        }
        let outlook = Outlook::new(&graph, graph.doomed(going.into_iter()), kept, gone, options);
        let mut has_changed = false;
        for ((live, summary), decision) in candidates.iter().zip(&summaries).zip(&mut decisions) {
            let promise =
                || options.promised_to_stay.contains(&summary.id).then(|| "the plan keeps it".into());
            if *decision == PruneDecision::Delete
                && let Some(reason) =
                    outlook.need_for(summary).or_else(|| outlook.loss_from(live)).or_else(promise)
            {
                *decision = PruneDecision::Keep(Keep { reason, inventory_action: InventoryAction::Leave });
                has_changed = true;
            }
        }
        if !has_changed {
            let casualties = candidates.iter().map(|live| outlook.casualties_of(live)).collect();
            return Ruling { decisions, casualties };
        }
    }
}

/// Returns what must not be lost and would be, if `live` were deleted in order to be made anew.
pub fn loss_from_recreating(
    live: &Value,
    neighbours: &[Neighbour],
    options: &PruneOptions,
) -> Option<String> {
    let summary = Neighbour::of(live, options);
    let graph = Graph::new(neighbours.iter().chain([&summary]));
    let gone = HashSet::new();
    Outlook::new(&graph, graph.doomed(iter::once(live.uid())), HashSet::new(), &gone, options).loss_from(live)
}

/// How the cluster would be after the deletions that are assumed so far.
struct Outlook<'a> {
    graph: &'a Graph<'a>,
    /// The UIDs of the objects that would be gone.
    doomed: HashSet<&'a str>,
    /// The UIDs of the candidates that are known to stay.
    kept: HashSet<&'a str>,
    gone: &'a HashSet<String>,
    /// What the objects that would be left refer to, each with one of those objects.
    needs: HashMap<&'a Reference, &'a ObjectId>,
    /// The grants to the run's user, each with the UID of its binding.
    grants: Vec<(&'a str, &'a Grant)>,
    options: &'a PruneOptions,
}

impl<'a> Outlook<'a> {
    fn new(
        graph: &'a Graph<'a>,
        doomed: HashSet<&'a str>,
        kept: HashSet<&'a str>,
        gone: &'a HashSet<String>,
        options: &'a PruneOptions,
    ) -> Self {
        let mut needs: HashMap<&Reference, &ObjectId> = HashMap::new();
        for object in graph.objects().filter(|object| !doomed.contains(object.uid.as_str())) {
            for reference in &object.needs {
                let referrer = needs.entry(reference).or_insert(&object.referrer);
                *referrer = (*referrer).min(&object.referrer);
            }
        }
        let grants = graph.objects().filter_map(|object| Some((object.uid.as_str(), object.grant.as_ref()?)));
        Self { graph, doomed, kept, gone, needs, grants: grants.collect(), options }
    }

    /// Says what would still need `object`, if anything.
    fn need_for(&self, object: &Neighbour) -> Option<String> {
        if self.gives_own_rights(object) {
            return Some("this run has its rights through it; another user can prune it".into());
        }
        let live_referrer = || self.needs.get(&Reference::to(&object.id)).copied();
        let referrer = self.options.wanted.referrer(&object.id).or_else(live_referrer)?;
        let is_config = matches!(object.id.kind.pair(), kinds::CONFIG_MAP | kinds::SECRET);
        Some(if is_config && referrer.kind.group == "apps" {
            format!("the pods of {} cannot start without it", referrer.short())
        } else if referrer.namespace == object.id.namespace {
            format!("{} still refers to it", referrer.short())
        } else {
            format!("{referrer} still refers to it")
        })
    }

    fn gives_own_rights(&self, object: &Neighbour) -> bool {
        let is_at_stake =
            |(binding, grant): &&(&str, &Grant)| *binding == object.uid || grant.role == object.id;
        let is_replaced = |grant: &Grant| {
            let mut staying = self.grants.iter().filter(|(binding, _)| !self.doomed.contains(binding));
            staying.any(|(_, other)| other.covers(grant) && other.role != object.id)
        };
        object.is_credential || self.grants.iter().filter(is_at_stake).any(|(_, grant)| !is_replaced(grant))
    }

    /// Says what would go with `live` and must not, if anything.
    fn loss_from(&self, live: &Value) -> Option<String> {
        // The ids alone show these, even to a user who may not list them.
        if let Some(contents) = Contents::of(live)
            && let Some(id) = self.options.wanted.ids().filter(|id| contents.include(id)).min()
        {
            return Some(format!("{id} would go with it"));
        }
        let taken = self.graph.taken_with(live.uid(), &self.doomed);
        let mut at_risk =
            taken.iter().filter(|object| !object.is_terminating && !self.gone.contains(&object.uid));
        at_risk.find_map(|object| {
            let remark = self.reason_to_spare(object, live)?;
            Some(format!("{} would go with it{remark}", object.id))
        })
    }

    /// Returns `Some` if `object` must not go along with `deleted`. The text ends the sentence that says so.
    fn reason_to_spare(&self, object: &Neighbour, deleted: &Value) -> Option<String> {
        let may_lose_data = self.options.delete_data
            || deleted.annotation(markers::DISPOSABLE) == Some("true")
            || Contents::of(deleted).is_some_and(|contents| contents.include(&object.id));
        if self.options.wanted.contains(&object.id) || self.kept.contains(object.uid.as_str()) {
            Some(String::new())
        } else if let Some(protection) = &object.protection {
            Some(format!(", and it {protection}"))
        } else if object.is_made_by_hand {
            Some(", and it was made with kubectl".into())
        } else if object.holds_data && !may_lose_data {
            Some("; --delete-data deletes both".into())
        } else {
            self.need_for(object).map(|need| format!(", and {need}"))
        }
    }

    fn casualties_of(&self, live: &Value) -> Vec<String> {
        let taken = self.graph.taken_with(live.uid(), &self.doomed);
        taken.iter().map(|object| object.uid.clone()).chain([live.uid().to_owned()]).collect()
    }
}
