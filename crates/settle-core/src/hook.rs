//! Marks an object as one of a Helm chart's hooks. The `chart` module sets the mark, and the plan orders by it.

use serde::{Deserialize, Serialize};

/// When a hook runs, relative to the chart's other objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HookPhase {
    /// It runs before the rest of the chart is applied.
    Pre,
    /// It runs once the rest of the chart is ready.
    Post,
    /// It runs once the rest of the chart is applied, without waiting for that to be ready.
    EarlyPost,
}

/// When a hook runs and what happens to it afterwards, as its `helm.sh/hook*` annotations say.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    /// The event that it runs for, such as `pre-upgrade`.
    pub event: String,
    pub phase: HookPhase,
    /// The hooks of a phase run one by one, lowest weight first.
    pub weight: i64,
    /// Whether it is deleted once it has succeeded (the `hook-succeeded` policy).
    pub is_deleted_on_success: bool,
    /// Whether it is deleted once it has failed (the `hook-failed` policy).
    pub is_deleted_on_failure: bool,
    /// Whether the chart also renders it as an ordinary object. It is then applied as early as a hook, and
    /// otherwise treated like any other object.
    pub is_also_ordinary: bool,
}
