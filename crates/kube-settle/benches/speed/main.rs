//! Settle beside kubectl, Helm and the floor, and at scale: `cargo bench --bench speed [-- PART...]`.
//!
//! It needs `curl` and GNU `time`. The part `platform` needs what `scripts/test` installs as root, and `addons` and `charts`
//! need `SETTLE_TEST_DATA`. docs/benchmarks.md has the method.

#![expect(clippy::print_stdout, clippy::unwrap_used, reason = "a benchmark prints its figures, or fails")]

mod addons;
mod admin;
mod apply;
mod charts;
mod cost;
mod crowds;
mod input;
mod meter;
mod moments;
mod operator;
mod platform;
mod scale;

use std::sync::LazyLock;

/// The program to measure: the one at the absolute path in `SETTLE_BENCH_PROGRAM`, or else the one that Cargo has just built.
static SETTLE: LazyLock<String> =
    LazyLock::new(|| std::env::var("SETTLE_BENCH_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_settle").into()));

fn main() {
    let chosen: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let parts: [(&str, fn()); 16] = [
        ("platform", platform::bring_up_and_change),
        ("apply", apply::on_loopback),
        ("latency", apply::with_latency),
        ("recording", apply::cost_of_recording),
        ("objects", scale::objects),
        ("objects-peers", scale::objects_by_peers),
        ("rollout", scale::rollout),
        ("rollout-peers", scale::rollout_by_peers),
        ("addons", addons::unchanged),
        ("charts", charts::unchanged),
        ("exit", moments::exit),
        ("up", moments::up),
        ("nodes", crowds::nodes),
        ("foreign", crowds::foreign),
        ("operator", operator::many_clusters),
        ("pod-events", operator::pod_events),
    ];
    for (name, run) in
        parts.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|other| other == name))
    {
        println!("\n== {name}");
        run();
    }
}

/// Returns true if the third-party data is there, and says so if it is not.
fn has_third_party_data() -> bool {
    let is_there = std::env::var_os("SETTLE_TEST_DATA").is_some();
    if !is_there {
        println!("SKIPPED: this needs the third-party data, and SETTLE_TEST_DATA is not set");
    }
    is_there
}
