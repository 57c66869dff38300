//! Real clusters for tests, driven through the `settle` program and checked with `kubectl`.
//!
//! A [`Sandbox`] is a scratch folder with its own `SETTLE_HOME`. A [`Cluster`] is a sandbox with a control
//! plane: the local provider's, with simulated nodes for most tests and real ones for what needs containers.
//! Each has a guardian process that cleans up once the test lets go of it or dies.

#![expect(clippy::unwrap_used, reason = "a testbed reports trouble by failing the test")]

mod api_server;
pub mod azure;
mod cluster;
mod faults;
mod git_server;
mod guardian;
mod hosts;
pub mod images;
mod lab;
pub mod machine;
pub mod manifests;
mod operator;
mod proxy;
pub mod registry;
mod repository;
mod run;
mod sandbox;
mod tls;
pub mod tools;
mod wait;
pub mod web;
pub mod webhook;

use std::{env, io::Write, path::PathBuf};

pub use api_server::ApiServer;
pub use cluster::Cluster;
pub use git_server::GitServer;
pub use hosts::Hosts;
pub use machine::Machine;
pub use operator::Operator;
pub use proxy::{Fault, Proxy};
pub use run::{Outcome, Running};
pub use sandbox::Sandbox;
pub use tls::Identity;
pub use wait::eventually;

/// Says that the current test is skipped, or fails it under `SETTLE_TEST_STRICT`.
pub fn skip<T>(reason: &str) -> Option<T> {
    assert!(env::var_os("SETTLE_TEST_STRICT").is_none(), "this test may not be skipped, but {reason}");

    // Written directly, because the harness hides what a passing test prints.
    let line = format!("SKIPPED {}: {reason}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    None
}

/// Returns how many rounds a repeated test should run: `SETTLE_TEST_ROUNDS` if that is set, and otherwise the
/// small `sample` that CI runs.
pub fn rounds(sample: usize) -> usize {
    env::var("SETTLE_TEST_ROUNDS").map_or(sample, |rounds| rounds.parse().unwrap())
}

/// Returns the seed of a random test: `SETTLE_TEST_SEED` if that is set, and otherwise the `usual` one.
pub fn seed(usual: u64) -> u64 {
    env::var("SETTLE_TEST_SEED").map_or(usual, |seed| seed.parse().unwrap())
}

/// Returns a path in the third-party data, which is not part of this repository.
///
/// Panics unless `SETTLE_TEST_DATA` is set, so mark a test that calls this `#[ignore]`. `scripts/test` runs
/// such tests when the data is there.
pub fn data(path: &str) -> PathBuf {
    let root = env::var_os("SETTLE_TEST_DATA").expect("SETTLE_TEST_DATA must name the third-party data");
    repository::workspace().join(root).join(path)
}

/// Returns a path in the corpus of upstream addons, charts and statuses. It panics as [`data`] does.
pub fn corpus(path: &str) -> PathBuf {
    data(&format!("corpus/{path}"))
}
