//! Takes a Kubernetes cluster from nothing, or from "just created", to really ready.
//!
//! [`converge`] does what `settle up` does, and [`apply`], [`wait`] and [`status`] what the commands of
//! those names do. All tell what happens as [`Event`]s, print nothing, and need a Tokio runtime.
//!
//! ```no_run
//! # async fn example() -> Result<(), kube_settle::Error> {
//! let mut request = kube_settle::Apply::new(["manifests/"]);
//! request.name = Some("shop".into());
//! let summary = kube_settle::apply(&request, |event| println!("{event:?}")).await?;
//! assert!(summary.ok);
//! # Ok(()) }
//! ```
//!
//! The first run makes AWS-LC the process's rustls provider, unless the program has installed one.
//!
//! A program can have only one version feature of `k8s-openapi`. The default feature `k8s-version` chooses one, so turn
//! it off if your program chooses its own.

mod apply;
#[doc(hidden)]
pub mod cli;
mod cluster;
mod consent;
mod converge;
mod credentials;
mod deadline;
mod engine;
mod injector;
mod interrupt;
mod operator;
mod preview;
mod readiness;
mod removal;
mod teardown;
mod wait;

pub use apply::{Apply, apply};
pub use converge::{Converge, converge};
pub use readiness::Readiness;
pub use settle_core::{
    Cause, Class, Error, GroupKind, Location, ObjectId, Problem,
    event::{Action, Event, StepState, Summary},
    phase::{Condition, Phase},
    verdict::State,
};
pub use wait::{Wait, status, wait};
