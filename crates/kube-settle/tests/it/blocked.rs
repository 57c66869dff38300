//! Inputs that never arrive, and outputs that nobody reads.

use std::{
    fs::{File, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    process::{Child, Command},
};

use rustix::fs::OFlags;
use settle_testbed::{Cluster, Sandbox, eventually, manifests::*};

use crate::SETTLE;

/// Makes the named pipe `name`, and returns a handle that keeps both of its ends open.
fn pipe(sandbox: &Sandbox, name: &str) -> File {
    sandbox.shell(&format!("mkfifo {name}"));
    let flags = OFlags::NONBLOCK.bits().cast_signed();
    OpenOptions::new().read(true).write(true).custom_flags(flags).open(sandbox.path(name)).unwrap()
}

/// Starts `settle` with both of its outputs on a pipe that is full.
fn start_blocked(sandbox: &Sandbox, name: &str, arguments: &str) -> (Child, File) {
    let mut full = pipe(sandbox, name);
    while full.write(b"x").is_ok() {}
    let output = || OpenOptions::new().write(true).open(sandbox.path(name)).unwrap();
    (sandbox.command(arguments).stdout(output()).stderr(output()).spawn().unwrap(), full)
}

fn exit_code(mut run: Child) -> Option<i32> {
    eventually("the run has ended", || run.try_wait().unwrap()).code()
}

#[test]
fn output_that_nobody_reads_outlasts_neither_a_signal_nor_the_deadline() {
    let cluster = Cluster::shared(SETTLE, "blocked-output");
    cluster.write("held.yaml", deployment("held", &gate("never")));
    let (run, _pipe) = start_blocked(&cluster, "signalled", "apply -f held.yaml --name app -v");
    eventually("the run has written", || cluster.has("deployment held").then_some(()));
    assert!(cluster.has("lease settle-set-app"));
    assert!(Command::new("sh").args(["-c", "kill $0", &run.id().to_string()]).status().unwrap().success());
    assert_eq!(exit_code(run), Some(143));
    assert!(!cluster.has("lease settle-set-app"));

    let (run, _pipe) = start_blocked(&cluster, "late", "apply -f held.yaml --name app -o json --timeout 3s");
    assert_eq!(exit_code(run), Some(3));
    assert!(!cluster.has("lease settle-set-app"));

    // The work is done, but its result has reached nobody.
    let (run, _pipe) = start_blocked(&cluster, "lost", "schema --timeout 1s");
    assert_eq!(exit_code(run), Some(1));
}

#[test]
fn input_that_never_comes_outlasts_neither_a_signal_nor_the_deadline() {
    let sandbox = Sandbox::new(SETTLE);
    let _pipe = pipe(&sandbox, "pipe");
    sandbox.write("in.yaml", config_map("c", ""));
    let commands =
        ["apply -f pipe", "up -f pipe", "wait --kubeconfig pipe", "status --offline -f in.yaml --rules pipe"];
    for run in commands.map(|command| sandbox.start(&format!("{command} --timeout 1s"))) {
        run.finish().exits(3).says("not ready after 1s: still ");
    }
    for run in commands.map(|command| sandbox.start(command)) {
        let descriptors = format!("/proc/{}/fd", run.id());
        eventually("it has opened the pipe", || {
            let mut open = std::fs::read_dir(&descriptors).unwrap().flatten();
            open.any(|entry| entry.path().read_link().is_ok_and(|path| path.ends_with("pipe"))).then_some(())
        });
        run.signal("TERM");
        run.finish().exits(143).says("interrupted");
    }
}
