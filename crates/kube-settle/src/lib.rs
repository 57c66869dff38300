//! Takes a Kubernetes cluster from nothing, or from "just created", to really ready.
//!
//! [`converge`] does what `settle up` does, and [`apply()`], [`wait()`] and [`status`] do what the commands of
//! those names do. Each reports what happens as [`Event`]s, prints nothing, and needs a Tokio runtime.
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

// The modules are listed in order. Each imports only from those above it.

// What a caller asks for, as plain data.
mod request;

// What is done with a cluster file.
mod cluster;

// The operations, which join a request, its sources and the engine.
mod api;

// The two long-running programs.
mod injector;
mod operator;

// The `settle` command.
#[doc(hidden)]
pub mod cli;

pub use api::{apply, converge, status, wait};
pub use request::{Apply, Converge, Readiness, Wait};
pub use settle_core::{
    Cause, Class, Error, GroupKind, Location, ObjectId, Problem,
    event::{Action, ChainLink, Event, StepState, Summary},
    phase::{Condition, Phase},
    verdict::State,
};
