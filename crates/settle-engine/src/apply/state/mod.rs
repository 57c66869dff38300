//! The progress of one object, as a state machine with a pure step function.
//!
//! ```text
//!                     AwaitingWebhook
//!                           ▲ │
//!                           │ ▼
//! Blocked ──────────────▶ Comparing ──────▶ Writing ──────▶ Applied ──────▶ Finished
//!                          ▲ ▲ │              │              ▲  │
//!                          │ │ └── already as its manifest ──┘  │
//!                          │ └─── BackingOff ◀┘                 │
//!                          └──── its config or the object changed
//! ```
//!
//! An object that cannot be applied goes to `Failed` from any of these.

mod step;
#[cfg(test)]
mod tests;
mod types;

pub(super) use self::{
    step::next_state,
    types::{
        Applied, Difference, Effect, Facts, InCluster, ObjectEvent, ObjectState, Reason, Refusal, Request,
    },
};
