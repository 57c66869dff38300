//! The choices of an apply that change what it would do.

use std::collections::BTreeSet;

use settle_core::{ObjectId, inventory::Set};

use crate::options::{ApplyOptions, RunOptions};

/// Each field means what the one of the same name does for a run.
#[derive(Default)]
pub struct DiffOptions {
    pub set: Option<Set>,
    pub pruning: Pruning,
    pub only: Vec<String>,
    pub spared: BTreeSet<ObjectId>,
    pub adopt: bool,
    pub delete_data: bool,
    pub skipped_webhooks: Vec<String>,
    pub rehearse: bool,
    pub is_rollback: bool,
    pub has_simulated_nodes: bool,
}

/// Says which of the members that have left the input would be pruned.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Pruning {
    #[default]
    All,
    None,
    /// It is not known whether the run will prune. A member counts as pruned until a run has passed over it.
    UnlessPassedOver,
}

impl DiffOptions {
    pub(crate) fn of_run(options: &RunOptions, apply: &ApplyOptions) -> Self {
        Self {
            set: options.set.clone(),
            pruning: if apply.prune { Pruning::All } else { Pruning::None },
            only: apply.only.clone(),
            spared: apply.spared.clone(),
            adopt: apply.adopt,
            delete_data: apply.delete_data,
            skipped_webhooks: options.policy.skipped_webhooks.clone(),
            rehearse: options.policy.rehearse,
            is_rollback: apply.rollback_to.is_some(),
            has_simulated_nodes: options.has_simulated_nodes,
        }
    }
}
