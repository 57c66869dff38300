//! The things that a run waits for and does not write: targets, the cluster itself, and a period of stability.

mod api_servers;
mod cluster;
mod followed;
mod goal;
mod nodes;
mod stability;
mod statuses;
mod system;
mod waiter;

pub(crate) use self::{
    cluster::ClusterCheck,
    goal::Purpose,
    stability::{StabilityScope, StabilityWindow},
    waiter::Waiter,
};
