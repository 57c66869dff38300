//! What a run knows about the cluster. Nothing here decides anything, or does I/O.
//!
//! Watches start on demand. When a check first needs other objects, such as a Deployment's pods, the view asks for a
//! watch on them, and the check has no result until their list arrives. The view also notes what each check reads, so
//! that a change causes only the checks that read it to be repeated.

mod cluster_view;
mod dependencies;
mod label_index;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    cluster_view::{ClusterView, Environment, NotSynced, Selection, ViewUpdate, namespace_queries},
    dependencies::{Dependency, Dependents},
};
