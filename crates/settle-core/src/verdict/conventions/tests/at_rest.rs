use super::{check_kind, conditions};
use crate::verdict::State::*;

#[test]
fn off_is_ready_only_if_the_spec_asks_for_it() {
    check_kind(
        "Widget",
        &[
            ("", "phase: Stopped", Pending),
            ("paused: false", "phase: Paused", Pending),
            ("paused: true", "phase: Paused", Ready),
            ("running: false, replicas: 2", "phase: Stopped, readyReplicas: 0", Ready),
            ("replicas: 0", "state: ScaledDown", Ready),
            ("powerState: 'Off'", "powerState: PoweredOff", Ready),
            ("task: {state: suspended}", "task: {state: SUSPENDED}, workerStatus: MISSING", Ready),
            ("hibernation: {enabled: true}", &conditions("Ready=False=Hibernated"), Ready),
            ("paused: true", &conditions("Ready=True Paused=True"), Ready),
            ("", &conditions("Ready=True Paused=True"), Pending),
        ],
    );
}

#[test]
fn a_request_to_stop_hides_no_trouble() {
    check_kind(
        "Widget",
        &[
            ("paused: true", "phase: Failed", Pending),
            ("suspend: true", "phase: Stopping", Pending),
            ("tls: {state: Disabled}", "tls: {state: Disabled}, ready: false", Pending),
            (
                "state: Disabled",
                &format!("state: Disabled, {}", conditions("Synced=False=ReconcileError")),
                Pending,
            ),
            ("state: Stopped", "state: Running", Pending),
            ("paused: true", "phase: Paused, observedGeneration: 1", Pending),
            ("paused: true", "phase: Paused, replicas: 3, updatedReplicas: 1", Pending),
            ("paused: true", &conditions("Ready=False Paused=True"), Pending),
            ("suspend: true", &conditions("Suspended=True Degraded=True"), Pending),
            ("replicas: 0", "phase: Failed, backups: {state: Disabled}", Pending),
        ],
    );
}
