//! Applies a [`Bundle`](settle_core::Bundle) to one cluster, and waits until everything is ready at the same time.
//!
//! [`Engine`] is the entry point. It prepares a run, and then hands it to the event loop.
//!
//! A run is a state machine (`run`) that does no I/O and reads no clock. It takes in watch events, the results of its
//! writes and clock ticks, and returns the requests that it wants made. The event loop (`event_loop`) makes those
//! requests, many at a time, and feeds the results back. One task owns all of the state, so nothing can change while a
//! verdict is being reached, and "ready at the same time" needs no locks.
//!
//! The modules are listed in order. Each imports only from those above it.

// What a caller passes in.
mod options;
mod pacing;

// What a run holds in the cluster, and what it knows about the cluster.
mod guard;
mod view;

// Whether a webhook serves.
mod webhooks;

// Whether an object is ready.
mod readiness;

// What its pods print.
mod logs;

// The parts of a run: why an object is not ready, the objects to write, the objects only to wait for, and the requests to
// applications.
mod apply;
mod checks;
mod diagnose;
mod wait;

// The run as a whole, and the last check on its routes.
mod routes;
mod run;

// The I/O around a run, and the deleting of members.
mod deletion;
mod event_loop;

// What the server would say to the run's writes, and the work that is done beside them.
mod dry_run;
mod errands;

// Helm's records of a run's charts, and the history of its set.
mod history;
mod releases;

// The checks that can refuse a run's input.
mod preflight;

// What comes before a run.
mod prepare;

// What comes after it.
mod prune;

// The tests that a chart brings.
mod chart_tests;

// What a run would change.
mod diff;

// An apply from its start to its end.
mod apply_run;

// The way back to an earlier revision.
mod rollback;

// The entry point.
mod engine;

pub use self::{
    diff::{Diff, DiffKind, DiffOptions, ObjectDiff, Pruning, between_revisions},
    engine::Engine,
    guard::CLEANUP_TIMEOUT,
    options::{
        AbortCheck, ApplyOptions, ClusterRequirements, Confirmation, DEFAULT_TIMEOUT, Deadline, Interrupt,
        KindRef, LogScope, NameOrSelector, Origin, ReadinessPolicy, RollbackOptions, RunError, RunOptions,
        Target, Waiver,
    },
    pacing::{MAX_IN_FLIGHT, STATUS_OUTAGE_TIMEOUT},
    prune::Selection,
};
