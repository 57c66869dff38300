//! Settle beside kubectl, Helm and the floor, and at scale: `cargo bench --bench speed [-- PART...]`.
//!
//! It needs `curl` and GNU `time`, and the part `charts` needs `SETTLE_TEST_DATA`.
//! docs/benchmarks.md has the method.

#![expect(clippy::print_stdout, clippy::unwrap_used, reason = "a benchmark prints its figures, or fails")]

mod apply;
mod charts;
mod meter;
mod moments;
mod scale;

const SETTLE: &str = env!("CARGO_BIN_EXE_settle");

fn main() {
    let chosen: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let parts: [(&str, fn()); 9] = [
        ("apply", apply::beside_peers),
        ("recording", apply::cost_of_recording),
        ("charts", charts::unchanged),
        ("exit", moments::exit),
        ("up", moments::up),
        ("objects", scale::objects),
        ("nodes", scale::nodes),
        ("foreign", scale::foreign),
        ("operator", scale::operator),
    ];
    for (name, run) in
        parts.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|other| other == name))
    {
        println!("\n== {name}");
        run();
    }
}
