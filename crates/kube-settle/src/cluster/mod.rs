//! What is done with a cluster file. A [`ManagedCluster`] joins the file's provider, its addons and the engine.
//!
//! Its operations are in [`up`], [`status`] and [`down`].

mod credentials;
mod down;
mod file;
pub(crate) mod lock_file;
mod managed;
mod merged_kubeconfig;
mod missed_pods;
mod reach;
mod saved_plan;
mod sources;
mod status;
mod up;

pub(crate) use self::{
    file::{folder_of, parse_file, read_file, read_text},
    managed::{LONG_TIMEOUT, ManagedCluster},
    missed_pods::warn_of_missed_pods,
};
