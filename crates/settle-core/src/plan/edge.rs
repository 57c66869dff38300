//! The edges of a plan. Each makes one step wait for another.

use std::fmt;

use serde::Serialize;

/// The number of a step. It is an index into the plan's objects or, beyond their end, into its milestones.
pub type StepId = usize;

/// Makes the step `after` wait until the step `before` has passed `gate`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Edge {
    pub before: StepId,
    pub after: StepId,
    pub gate: Gate,
    pub reason: Reason,
}

/// How far a step must have come before another may start. `Applied`, `Created` and `Ready` each imply those
/// before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Gate {
    /// The object has been written.
    Applied,
    /// The object has been written and, if it is a workload, one of its pods exists.
    Created,
    /// The object is ready.
    Ready,
    /// The workload has had its chance to register webhooks. This gate neither implies the others nor follows
    /// from them.
    Registered,
}

impl Gate {
    /// Returns true if a step that has passed this gate has also passed `other`.
    pub(super) fn implies(self, other: Self) -> bool {
        self == other || (other < self && self != Self::Registered)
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

/// Why one step waits for another. `Display` gives the words that `settle plan` shows for each.
///
/// The names of the variants are the `reason` of an edge in `settle plan -o json`, so they must not change. Their order
/// is the one in which a step's prerequisites are listed.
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
    /// Returns how firmly an edge with this reason is kept when it lies on a cycle.
    pub(super) fn priority(self) -> Priority {
        use Reason::*;
        match self {
            Namespace | Definition | ApiService | ServiceAccount | Role | Config | Claim | DependsOn
            | SyncWave | Needs | Member => Priority::Required,
            Permissions => Priority::Permissions,
            Hook => Priority::Hook,
            OptionalConfig | Class | Limits | Backend | BeforeWebhook => Priority::Preparation,
            Policy | Conversion => Priority::Admission,
            Webhook => Priority::Webhook,
            Registrar => Priority::Registrar,
        }
    }

    /// Returns true if the edge comes from something that the waiting object itself refers to.
    pub(super) fn is_reference(self) -> bool {
        use Reason::*;
        match self {
            Namespace | Definition | ApiService | ServiceAccount | Role | Permissions | Config
            | OptionalConfig | Claim | Class | Limits => true,
            Policy | Backend | BeforeWebhook | Webhook | Registrar | Conversion | Hook | DependsOn
            | SyncWave | Needs | Member => false,
        }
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

/// Decides which edge is dropped to break a cycle. The variants are ordered from the first to be kept to the
/// first to be dropped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// The edge is never dropped, so a cycle of only such edges is an error.
    Required,
    Permissions,
    Hook,
    /// The earlier object should be there first, but the later one can be applied without it.
    Preparation,
    /// The edge waits for an admission policy or a conversion webhook.
    Admission,
    Webhook,
    Registrar,
}
