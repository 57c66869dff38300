//! How long a local cluster with real nodes takes to start and stop, and its idle memory: `cargo bench --bench local`.

#![expect(clippy::print_stdout, clippy::unwrap_used, reason = "a benchmark prints its figures, or fails")]

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use settle_testbed::{Sandbox, tools};

const SETTLE: &str = env!("CARGO_BIN_EXE_settle");
const ROUNDS: usize = 3;
const IDLE: Duration = Duration::from_secs(20);

fn main() {
    if tools::provide_real_nodes().is_none() {
        return;
    }
    println!(
        "| Nodes | First `up` | With `stableFor: 0` | `up` after `stop` | `stop` | `down` | Idle memory |"
    );
    println!("|---|---|---|---|---|---|---|");
    for nodes in [1, 3] {
        let rounds: Vec<[f64; 6]> = (0..ROUNDS).map(|_| round(nodes)).collect();
        let [first, at_once, again, stop, down, memory] = std::array::from_fn(|column| {
            let mut figures: Vec<f64> = rounds.iter().map(|round| round[column]).collect();
            figures.sort_by(f64::total_cmp);
            figures[ROUNDS / 2]
        });
        println!(
            "| {nodes} | {first:.1} s | {at_once:.1} s | {again:.1} s | {stop:.1} s | {down:.1} s | {memory:.0} MB |"
        );
    }
}

fn round(nodes: usize) -> [f64; 6] {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.cluster_file(
        "bench",
        &format!("{{provider: {{local: {{nodes: real}}}}, pools: [{{name: node, count: {nodes}}}]}}"),
    );
    let seconds = |command: &str| {
        let began = Instant::now();
        sandbox.settle(&format!("{command} -f bench.yaml")).exits(0);
        began.elapsed().as_secs_f64()
    };
    let first = seconds("up");
    sleep(IDLE);
    let memory = sandbox.processes("bench").iter().map(|pid| megabytes(pid)).sum();
    let (stop, again, down) = (seconds("stop"), seconds("up"), seconds("down --yes"));
    [first, seconds("up --stable-for 0"), again, stop, down, memory]
}

/// Returns the proportional set size of a process, in which a page that several processes share counts once.
fn megabytes(pid: &str) -> f64 {
    let summary = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let kibibytes = summary.lines().find_map(|line| line.strip_prefix("Pss:")).unwrap();
    kibibytes.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}
