//! Golden tests, which guard two promises.
//!
//! 1. A program or script that was written against the first release keeps working: [`api`], [`help`], [`events`]
//!    and [`schema`].
//! 2. What that release stored opens whole, and an upgrade of Settle restarts no pod: [`stored`].
//!
//! They use only the `settle` program, kubectl, the public API of `kube_settle` and the testbed, so that no internal
//! change needs a change here. A snapshot may gain a command, a flag or a field. If one loses or changes anything but
//! wording, a promise is broken.

mod api;
mod events;
mod help;
mod schema;
mod stored;
