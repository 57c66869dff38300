//! The checks that refuse a plan before any of its objects is written, so that refused input changes nothing.

mod changes;
mod kinds;
mod namespaces;
mod ownership;
mod rights;
mod scope;
mod simulated_nodes;

pub(crate) use self::{
    changes::{Comparison, Forecast, check_changes, compare},
    kinds::check_kinds,
    namespaces::{check_namespaces, create_namespaces, missing_namespaces},
    ownership::{check_ownership, check_releases},
    rights::{Needs, Write, check_rights_to_delete, may_do_anything, to_be_deleted},
    scope::{EmptyFiles, confirm_removed_addons, prune_options},
    simulated_nodes::{check_rehearsal, check_simulated_nodes, finds_simulated_nodes},
};
