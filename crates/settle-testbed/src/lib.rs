//! Real clusters for tests, driven through the `settle` program and checked with `kubectl`.
//!
//! A [`Sandbox`] is a scratch folder with its own `SETTLE_HOME`. A [`Cluster`] is a sandbox with a control
//! plane: the local provider's, with simulated nodes for most tests and real ones for what needs containers.
//! Each has a guardian process that cleans up once the test lets go of it or dies.

#![expect(clippy::unwrap_used, reason = "a testbed reports trouble by failing the test")]

mod api_server;
pub mod azure;
mod cluster;
mod guardian;
mod hosts;
pub mod images;
mod lab;
pub mod machine;
pub mod manifests;
mod operator;
mod proxy;
pub mod registry;
mod run;
mod sandbox;
mod tls;
pub mod tools;
pub mod web;
pub mod webhook;

use std::{
    env,
    io::Write,
    path::PathBuf,
    time::{Duration, Instant},
};

pub use api_server::ApiServer;
pub use cluster::Cluster;
pub use hosts::Hosts;
pub use machine::Machine;
pub use operator::Operator;
pub use proxy::{Fault, Proxy};
pub use run::{Outcome, Running};
pub use sandbox::Sandbox;
pub use tls::Identity;

/// How long any condition may take on a machine that is busy with other tests.
const CONDITION_TIMEOUT: Duration = Duration::from_secs(120);

/// Waits until `probe` has a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < CONDITION_TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Says that the current test is skipped, or fails it under `SETTLE_TEST_STRICT`.
pub fn skip<T>(reason: &str) -> Option<T> {
    assert!(env::var_os("SETTLE_TEST_STRICT").is_none(), "this test may not be skipped, but {reason}");

    // Written directly, because the harness hides what a passing test prints.
    let line = format!("SKIPPED {}: {reason}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    None
}

/// How many times to run what CI runs only a `sample` of. `SETTLE_TEST_ROUNDS` asks for more.
pub fn rounds(sample: usize) -> usize {
    env::var("SETTLE_TEST_ROUNDS").map_or(sample, |rounds| rounds.parse().unwrap())
}

/// Returns a path in the third-party data, which is not part of this repository.
///
/// Panics unless `SETTLE_TEST_DATA` is set, so mark a test that calls this `#[ignore]`. `scripts/test` runs
/// such tests when the data is there.
pub fn data(path: &str) -> PathBuf {
    let root = env::var_os("SETTLE_TEST_DATA").expect("SETTLE_TEST_DATA must name the third-party data");
    tools::workspace().join(root).join(path)
}

/// Returns a path in the corpus of upstream addons, charts and statuses. It panics as [`data`] does.
pub fn corpus(path: &str) -> PathBuf {
    data(&format!("corpus/{path}"))
}
