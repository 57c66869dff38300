//! Plans changes to a cluster itself, such as upgrades and new pools, in the same way for every provider.

mod change;
mod planner;
mod version;

pub use self::{
    change::{ChangeKind, ClusterChange},
    planner::{ClusterPart, ClusterShape, Planner},
    version::Version,
};

/// Returns true if etcd has a quorum both before and after one of its `members` is removed. `healthy_others`
/// counts the healthy members besides that one.
pub fn keeps_quorum(members: usize, healthy_others: usize, is_itself_healthy: bool) -> bool {
    let quorum = |members: usize| members / 2 + 1;
    healthy_others + usize::from(is_itself_healthy) >= quorum(members)
        && healthy_others >= quorum(members.saturating_sub(1))
}

#[cfg(test)]
mod tests;
