//! Takes a Kubernetes cluster from nothing, or from "just created", to really ready.
//!
//! [`converge`] does what `settle up` does, and [`apply`] what `settle apply` does. Both tell what
//! happens as [`Event`]s, print nothing, and need a Tokio runtime.
//!
//! ```no_run
//! # async fn example() -> Result<(), kube_settle::Error> {
//! let mut request = kube_settle::Apply::new(["manifests/"]);
//! request.name = Some("shop".into());
//! let summary = kube_settle::apply(&request, |event| println!("{event:?}")).await?;
//! assert!(summary.ok);
//! # Ok(()) }
//! ```

mod apply;
#[doc(hidden)]
pub mod cli;
mod converge;
mod deadline;
mod engine;
mod sources;
mod teardown;

pub use apply::{Apply, apply};
pub use converge::{Converge, converge};
pub use settle_core::{
    Class, Error, GroupKind, Location, ObjectId, Problem,
    event::{Action, Event, Summary},
    phase::Phase,
    verdict::State,
};
