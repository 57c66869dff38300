use super::{check_fields, check_kind};
use crate::verdict::{State::*, tests::check};

#[test]
fn fields_speak_when_conditions_do_not() {
    check(
        "a.test/v1",
        "Widget",
        &[
            ("", "phase: Running", Ready, "phase is Running"),
            ("", "state: CREATE_FAILED, message: no quota", Pending, "no quota"),
            ("", "phase: Defragmenting", Pending, ""),
            ("", "phase: Purple", Unverified, ""),
            ("", "phase: Two widgets share one name", Pending, "share one name"),
            ("", "phase: The cluster is ready", Ready, ""),
            ("", "desiredPods: 2", Pending, "none is reported ready"),
            ("", "desiredPods: 2, phase: Running", Ready, ""),
            ("", "health: {status: red}", Pending, "health.status is red"),
            ("", "ready: false", Pending, ""),
            ("", "phase: Ready, history: [{state: Failed}]", Ready, ""),
            ("", "phase: Ready, errorMessage: no disk", Pending, "no disk"),
            ("replicas: 3", "phase: Ready, replicas: 2, readyReplicas: 2", Pending, "2 of 3"),
            ("", "zones: {a: {members: 2, readyMembers: 1}}", Pending, "zones.a: 1 of 2"),
            ("", "phase: Ready, available: 3, total: 8", Ready, ""),
            ("", "ready: 1/2", Pending, "1/2"),
            ("", "parents: [{conditions: [{type: Accepted, status: 'False'}]}]", Pending, "Accepted"),
        ],
    );
    check(
        "a.test/v1",
        "WidgetBackup",
        &[("", "phase: Running", Pending, ""), ("", "phase: Done", Ready, "")],
    );
}

#[test]
fn an_unknown_phase_is_never_ready() {
    check_fields(&[
        ("phase: Purple, replicas: 1, readyReplicas: 1", Unverified),
        ("state: Purple, storage: {state: Ready}", Unverified),
        ("widgetState: Purple, configured: true", Unverified),
        ("stage: Purple, stageStatus: success", Unverified),
        ("phase: Purple, conditions: [{type: Ready, status: 'True'}]", Ready),
        ("phase: Ready, colorState: Purple", Ready),
    ]);
}

#[test]
fn a_phase_must_speak_for_the_whole_object() {
    check_fields(&[
        ("phase: PartiallyReady", Pending),
        ("phase: ReadyToInstall", Pending),
        ("phase: UpgradeStarted", Pending),
        ("phase: Setting up the primary", Pending),
        ("phase: Maintenance", Pending),
        ("phase: TimedOut", Pending),
        ("phase: OutOfSync", Pending),
        ("phase: NetworkReady", Unverified),
        ("phase: Created", Unverified),
        ("phase: CompletedWithWarnings", Unverified),
        ("phase: FailedWithWarnings", Pending),
        ("phase: WidgetReady", Ready),
        ("phase: UPDATE_COMPLETE", Ready),
        ("phase: UpToDate", Ready),
        ("phase: Listening", Ready),
    ]);
}

#[test]
fn a_warning_level_of_health_holds() {
    check_fields(&[
        ("health: HEALTH_OK", Ready),
        ("health: HEALTH_WARN", Pending),
        ("health: amber", Pending),
        ("store: {health: HEALTH_WARN}, conditions: [{type: Ready, status: 'True'}]", Pending),
    ]);
}

#[test]
fn old_errors_and_unused_features_do_not_hold_what_works() {
    check_fields(&[
        ("phase: Ready, lastError: no disk", Ready),
        ("lastError: no disk", Pending),
        ("lastSyncResult: Failed", Pending),
        ("phase: Ready, error: none", Ready),
        ("phase: Ready, backups: {state: Disabled}", Ready),
        ("phase: Ready, backups: {state: NotConfigured}", Ready),
        ("phase: Ready, upgradeAvailable: false, tlsConfigured: false", Ready),
        ("upgradeAvailable: true", Unverified),
        ("phase: Ready, upgrading: true", Pending),
    ]);
}

#[test]
fn counters_hold_without_a_goal_beside_them() {
    check_fields(&[
        ("phase: Running, unavailableReplicas: 1", Pending),
        ("readyReplicas: 0", Pending),
        ("replicas: 0, readyReplicas: 0", Pending),
        ("ready: 1, size: 3", Pending),
        ("progress: 40%", Pending),
        ("failedChecks: 2", Pending),
    ]);
    check_kind("Widget", &[("replicas: 3", "phase: Running, replicas: 1", Pending)]);
}

#[test]
fn a_change_that_has_not_taken_effect_holds() {
    check_fields(&[
        ("sync: {state: Failed}, conditions: [{type: Ready, status: 'True'}]", Pending),
        ("backup: {state: Failed}, conditions: [{type: Ready, status: 'True'}]", Ready),
        ("phase: Running, currentVersion: v1, targetVersion: v2", Pending),
        ("phase: Running, currentVersion: v2, targetVersion: v2", Ready),
        ("phase: Running, replicas: 1, desiredReplicas: 2", Pending),
        ("phase: Purple, message: painting failed", Pending),
    ]);
    check_kind(
        "Widget",
        &[
            ("replicas: 2", "replicas: 3, updatedReplicas: 2, readyReplicas: 2", Pending),
            ("replicas: 2", "replicas: 2, updatedReadyReplicas: 1", Pending),
            ("replicas: 2", "replicas: 2, updatedReadyReplicas: 2", Ready),
        ],
    );
}
