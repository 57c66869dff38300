//! Steps and guarded commands on this machine.

use std::{fs, path::Path};

use settle_testbed::{Outcome, Running, Sandbox, eventually, rounds, skip};

use crate::SETTLE;

const PROVISION: &str = "provision -f m.yaml --state-dir state";
pub(crate) const AWKWARD: &str = "it's \"$(touch pwned)\" `x`\n  and \\ more ";

fn machine(steps: &str) -> Sandbox {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.cluster_file("m", &format!("{{provision: [{steps}]}}"));
    sandbox
}

fn read(sandbox: &Sandbox, name: &str) -> String {
    fs::read_to_string(sandbox.path(name)).unwrap_or_default()
}

fn once(sandbox: &Sandbox, flags: &str, script: &str) -> Outcome {
    Outcome::of(
        sandbox.command(&format!("provision --state-dir state --once boot {flags} -- sh -c")).arg(script),
    )
}

/// Steps that each note their start and their end in `trail`.
pub(crate) fn traced_steps(trail: &str) -> String {
    (1..=4)
        .map(|n| {
            format!("{{name: s{n}, run: 'printf \"<{n}\" >>{trail}; sleep 0.02; printf \">\" >>{trail}'}},")
        })
        .collect()
}

/// Kills runs at seeded points, and runs each again. `start` gets the number of a round that is yet to be done.
pub(crate) fn kill_at_seeded_points(start: impl Fn(usize) -> Running, trail: impl Fn(usize) -> String) {
    let (began, mut random) = (std::time::Instant::now(), fastrand::Rng::with_seed(7));
    start(0).finish().exits(0);
    let length = began.elapsed();
    for round in 1..=rounds(5) {
        let run = start(round);
        // This chooses a point, and waits for nothing.
        std::thread::sleep(length.mul_f64(random.f64()));
        drop(run);
        start(round).finish().exits(0);
        assert_eq!(trail(round), "<1><2><3><4>", "round {round}");
    }
}

#[test]
fn each_step_runs_as_often_as_it_says() {
    let step = |when: &str| {
        format!("{{name: {when}, when: {when}, env: {{V: '${{V}}'}}, run: 'printf \"{when}$V \" >>trail'}},")
    };
    let checked =
        "{name: done, check: 'true', run: exit 1}, {name: gpu, roles: [gpu], run: 'printf gpu >>trail'}";
    let sandbox = machine(&(["once", "changed", "always"].map(step).concat() + checked));
    let run = |flags: &str| {
        sandbox.write("trail", "");
        (sandbox.settle(&format!("{PROVISION} {flags}")).exits(0), read(&sandbox, "trail"))
    };
    assert_eq!(run("--set V=1").1, "once1 changed1 always1 ");
    assert_eq!(run("--set V=1").1, "always1 ");
    let (outcome, trail) = run("--set V=2 --role gpu");
    outcome.says("once: it has run, and does not run again though its inputs have changed");
    assert_eq!(trail, "changed2 always2 gpu");
    assert_eq!(run("--set V=2 --force once").1, "once2 always2 ");
    run("--show").0.says("gpu: finished");
    run("--reset");
    assert_eq!(run("--set V=2").1, "once2 changed2 always2 ");
}

#[test]
fn a_failure_shows_its_masked_log_and_stops_the_run() {
    let sandbox = machine(
        "{name: bad, env: {TOKEN: hunter2}, run: 'echo using $TOKEN.; printf unfinished; exit 7'}, {name: later, run: touch later}",
    );
    sandbox
        .settle(PROVISION)
        .exits(1)
        .says("step bad: it exited with code 7")
        .says("| using ***.\n  | unfinished")
        .never_says("hunter2");
    assert!(!sandbox.path("later").exists());
    assert_eq!(sandbox.shell("grep -rl hunter2 state || true"), "");
    sandbox.cluster_file("m", "{provision: [{name: bad, run: 'true', check: 'false'}]}");
    sandbox.settle(PROVISION).exits(1).says("its check still fails");
}

#[test]
fn values_and_files_arrive_unchanged() {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.write("blob", [0, 255, 10]);
    let files = format!("[{{path: '{}', source: blob, mode: 0640}}]", sandbox.path("a b/copy").display());
    sandbox.cluster_file("m", &format!(r##"{{provision: [{{name: s, files: {files}, env: {{V: '${{V}}'}}, run: "#!/usr/bin/env sh\nprintf %s \"$V\" >got"}}]}}"##));
    Outcome::of(sandbox.command(PROVISION).env("V", AWKWARD)).exits(0);
    assert_eq!(
        (
            read(&sandbox, "got").as_str(),
            sandbox.shell("cmp blob 'a b/copy'; stat -c %a 'a b/copy'").as_str()
        ),
        (AWKWARD, "640\n")
    );
}

#[test]
fn a_step_waits_retries_and_is_ended() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let waits = format!(
        "{{name: waits, waitFor: {{file: marker, contains: go, port: {}, command: test -e marker}}}}",
        port.local_addr().unwrap().port()
    );
    let sandbox = machine(&format!(
        "{waits}, {{name: flaky, retry: {{for: 1m}}, run: 'printf x >>tries; grep -q xx tries'}}"
    ));
    sandbox.settle(&format!("{PROVISION} --timeout 1s")).exits(3).says("waiting for marker to exist");
    sandbox.write("marker", "stop");
    let mut run = sandbox.start(PROVISION);
    run.until_it_says("waiting for marker to hold the text");
    sandbox.write("marker", "go");
    run.finish().exits(0).says("trying again");
    assert_eq!([read(&sandbox, "marker"), read(&sandbox, "tries")], ["go", "xx"]);

    sandbox.cluster_file("m", r#"{provision: [{name: slow, timeout: 1s, run: '(trap "" TERM; exec flock held sleep 600) & wait'}]}"#);
    sandbox.settle(PROVISION).exits(1).says("it was ended after 1s");
    sandbox.shell("flock -w 60 held true");
}

#[test]
fn a_kill_never_repeats_or_skips_a_step_and_neither_does_a_second_run() {
    let sandbox = machine(&traced_steps("${TRAIL}"));
    let start = |round: usize| sandbox.start(&format!("{PROVISION}{round} --set TRAIL=trail{round}"));
    kill_at_seeded_points(start, |round| read(&sandbox, &format!("trail{round}")));
    [start(9999), start(9999)].into_iter().for_each(|run| drop(run.finish().exits(0)));
    assert_eq!(read(&sandbox, "trail9999"), "<1><2><3><4>");
}

#[test]
fn a_step_whose_runner_was_killed_runs_again_but_never_beside_itself() {
    let sandbox = machine(
        "{name: s, run: 'echo $PPID >runner; printf \"<\" >>trail; until [ -e go ]; do sleep 0.05; done; printf \">\" >>trail'}",
    );
    let first = sandbox.start(PROVISION);
    eventually("it runs", || (read(&sandbox, "trail") == "<").then_some(()));
    sandbox.shell("kill -9 -$(cut -d' ' -f5 /proc/$(cat runner)/stat)");
    drop(first);
    let mut second = sandbox.start(PROVISION);
    second.until_it_says("processes that an earlier attempt left");
    sandbox.write("go", "");
    second.finish().exits(0);
    assert_eq!(read(&sandbox, "trail"), "<><>");
}

#[test]
fn a_damaged_entry_does_not_count_and_a_newer_one_is_refused() {
    let sandbox = machine(&traced_steps("trail"));
    sandbox.settle(PROVISION).exits(0);
    sandbox.shell("truncate -s 20 state/steps/s2/entry.json; truncate -s 0 state/steps/s3/entry.json trail");
    sandbox.settle(PROVISION).exits(0).says("the journal entry of s2 is damaged");
    assert_eq!(read(&sandbox, "trail"), "<2><3>");
    sandbox.write("state/steps/s1/entry.json", r#"{"settleFormat": 2}"#);
    sandbox.settle(PROVISION).exits(2).says("upgrade Settle");
}

#[test]
fn a_full_disk_keeps_a_step_from_starting_and_loses_none_that_has_run() {
    let sandbox = machine(
        "{name: fills, run: 'printf a >>trail; cat /dev/zero >state/ballast || true'}, {name: next, run: 'printf b >>trail'}",
    );
    let in_namespace = |script: &str| {
        Outcome::of(
            sandbox.program(Path::new("unshare"), "--mount --map-root-user sh -c").args([script, SETTLE]),
        )
    };
    if in_namespace("true").code != Some(0) {
        return skip("a disk of its own needs the right to create namespaces").unwrap_or(());
    }
    let script = format!(
        "mkdir state; mount -t tmpfs -o size=256k tmpfs state; $0 {PROVISION}; printf $? >>trail; rm -r state/steps/next; cat /dev/zero >>state/ballast; $0 {PROVISION}; rm state/ballast; $0 {PROVISION}"
    );
    in_namespace(&script).exits(0).says("step next: it was not started").says("No space left on device");
    assert_eq!(read(&sandbox, "trail"), "a1b");
}

#[test]
fn a_guarded_command_succeeds_once() {
    let sandbox = Sandbox::new(SETTLE);
    for code in [101, 1] {
        once(&sandbox, "--sentinel complete", &format!("touch complete; exit {code}")).exits(code);
    }
    assert_eq!(once(&sandbox, "--sentinel complete", "echo ran").exits(0).stdout, "ran\n");
    once(&sandbox, "", "echo ran").exits(0).says("has succeeded before").never_says("changed");
    assert_eq!(once(&sandbox, "", "echo again").exits(0).says("its arguments have changed").stdout, "");
    assert_eq!(once(&sandbox, "--force boot --sentinel complete", "echo again").exits(0).stdout, "again\n");

    sandbox.settle("provision --state-dir state --reset").exits(0);
    assert!(!sandbox.path("complete").exists());
    sandbox.write("complete", "");
    assert_eq!(
        once(&sandbox, "--sentinel complete", "echo ran").exits(0).says("cannot be checked").stdout,
        ""
    );
}

#[test]
fn half_a_step_is_never_taken_for_all_of_it() {
    let sandbox = machine(r#"{name: polite, timeout: 1s, run: 'trap "exit 0" TERM; sleep 600 & wait'}"#);
    sandbox.settle(PROVISION).exits(1).says("it was ended after 1s");
    sandbox.cluster_file(
        "m",
        "{provision: [{name: half, check: test -e bin, run: 'touch bin; echo ${KEY}; false'}]}",
    );
    for _ in 0..2 {
        sandbox.settle(&format!("{PROVISION} --set KEY=hunter2")).exits(1).never_says("hunter2");
    }
    sandbox.write("state/steps/foreign/file", "");
    once(&sandbox, "--sentinel complete", "date >complete; exit 7").exits(7);
    sandbox.settle("provision --state-dir state --reset").exits(0);
    assert!(!sandbox.path("complete").exists() && sandbox.path("state/steps/foreign/file").exists());
}

#[test]
fn a_guarded_command_keeps_its_environment_and_runs_on_a_clone() {
    let sandbox = Sandbox::new(SETTLE);
    let run = || {
        let mut command =
            sandbox.command("provision --state-dir state --once boot --sentinel complete -- sh -c");
        Outcome::of(command.arg(r#"date >complete; echo "$dir,${home-unset}""#).env("dir", AWKWARD))
            .exits(0)
            .stdout
    };
    assert_eq!([run(), run()], [format!("{AWKWARD},unset\n"), String::new()]);
    sandbox.shell(r#"sed -i 's/"machine":"/&other/' state/steps/*/entry.json"#);
    assert_ne!(run(), "");
}
