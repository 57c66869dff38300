//! A machine's journal, and the marker file of a guarded command.
//!
//! The release ran `settle provision`, whose last step failed, and then the command in [`guarded_command`].

use std::fs;

use settle_testbed::{Outcome, Sandbox, web};

use super::Fixture;
use crate::SETTLE;

const JOURNAL: [&str; 5] = [
    "steps/boot.once/entry.json",
    "steps/changed/entry.json",
    "steps/once/entry.json",
    "steps/unfinished/attempt",
    "steps/unfinished/next.json",
];
/// When each of the recorded steps began.
const STARTED_AT: &str = "2026-12-27T11:12:56Z";
/// What a run adds when a stored digest is not the one that it has worked out.
const OTHER_DIGEST: &str = "have changed";

/// The fixture, as if it had been written on this machine. The release named a machine in this way.
fn fixture(sandbox: &Sandbox) -> Fixture {
    let ids = sandbox.shell("cat /etc/machine-id /sys/class/dmi/id/product_uuid 2>/dev/null | tr -d '\\n'");
    let id = if ids.is_empty() { sandbox.shell("uname -n") } else { ids };
    let digest = web::sha256(format!("settle {}", id.trim()).as_bytes());
    let mut fixture = Fixture::new("journal", sandbox);
    fixture.set("machine", &digest[..32]);
    fixture
}

fn guarded_command(sandbox: &Sandbox) -> Outcome {
    let mut command = sandbox.command("provision --state-dir journal --once boot --sentinel marker -- sh -c");
    Outcome::of(command.arg("echo boot >>trail"))
}

#[test]
fn an_old_journal_skips_what_has_finished() {
    let sandbox = Sandbox::new(SETTLE);
    let fixture = fixture(&sandbox);
    fixture.copy(&["settle.yaml"], &sandbox, ".");
    fixture.copy(&JOURNAL, &sandbox, "journal");

    let shown = sandbox.settle("provision --state-dir journal --show -o json").exits(0).events();
    let standing = |step: &str| {
        let event = shown.iter().find(|event| event["step"] == step).unwrap();
        event["standing"].as_str().unwrap()
    };
    for step in ["boot.once", "changed", "once"] {
        assert_eq!(standing(step), format!("finished; it began at {STARTED_AT}"));
    }
    assert_eq!(standing("unfinished"), "begun, and not finished");

    sandbox.write("may-finish", "");
    sandbox.settle("provision --state-dir journal").exits(0).never_says(OTHER_DIGEST);
    guarded_command(&sandbox).exits(0).never_says(OTHER_DIGEST);
    assert_eq!(fs::read_to_string(sandbox.path("trail")).unwrap(), "unfinished\n");
}

#[test]
fn an_old_marker_counts_without_a_journal() {
    let sandbox = Sandbox::new(SETTLE);
    fixture(&sandbox).copy(&["marker"], &sandbox, ".");
    // Any file at that path keeps the command from running. Only one that was understood gives the time.
    guarded_command(&sandbox).exits(0).says(STARTED_AT).never_says(OTHER_DIGEST);
    assert!(!sandbox.path("trail").exists());
}

#[test]
fn a_reset_removes_the_marker_that_an_old_entry_names() {
    let sandbox = Sandbox::new(SETTLE);
    let fixture = fixture(&sandbox);
    fixture.copy(&["marker"], &sandbox, ".");
    fixture.copy(&JOURNAL, &sandbox, "journal");
    for step in ["boot.once", "changed", "once", "unfinished"] {
        sandbox.write(&format!("journal/steps/{step}/lock"), "");
    }
    sandbox.settle("provision --state-dir journal --reset").exits(0);
    assert!(!sandbox.path("marker").exists());
}
