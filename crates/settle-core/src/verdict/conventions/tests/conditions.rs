use super::{check_fields, check_kind, conditions};
use crate::verdict::State::{self, *};

#[track_caller]
fn check(cases: &[(&str, State)]) {
    for (short, state) in cases {
        check_fields(&[(&conditions(short), *state)]);
    }
}

#[test]
fn conditions_are_read_by_their_polarity() {
    check(&[
        ("Ready=True Degraded=False", Ready),
        ("Ready=True Degraded=True", Pending),
        ("Ready=True Synced=False", Pending),
        ("Ready=True Active=False", Ready),
        ("Ready=True Warning=True", Ready),
        ("Ready=Unknown", Pending),
        ("Ready=False Ready=True", Ready),
        ("DatabaseReady=True CacheReady=False", Pending),
        ("NotReady=True", Pending),
        ("NoErrors=True", Ready),
        ("Available=True Progressing=True=NewReplicaSetAvailable", Ready),
        ("Available=True Progressing=True=ReplicaSetUpdated", Pending),
        ("Available=True Progressing=False=DeadlineExceeded", Pending),
        ("Complete=True=Failed", Pending),
        ("Stalled=True", Failed),
        ("Purple=True", Unverified),
        ("NoPendingChanges=True", Ready),
        ("Ready=True Available=False", Pending),
    ]);
}

#[test]
fn a_lone_false_condition_holds_unless_it_names_trouble() {
    check(&[
        ("Purple=False", Pending),
        ("Purple=Unknown", Pending),
        ("Purple=False=AsExpected", Unverified),
        ("Degraded=False", Unverified),
        ("Synced=True Purple=False", Ready),
        ("Synced=True Purple=False=WaitingForPaint", Pending),
    ]);
}

#[test]
fn a_step_or_a_part_is_not_the_whole() {
    check(&[
        ("JobCreated=True", Unverified),
        ("JobCreated=False", Pending),
        ("Ready=True=PartiallyReady", Pending),
        ("PartiallyReady=True", Pending),
    ]);
    check_fields(&[(&format!("pod: {{{}}}", conditions("Ready=True SidecarReady=False")), Pending)]);
    check_kind("WidgetJob", &[("", &conditions("Created=True Running=True"), Pending)]);
}

#[test]
fn conditions_about_options_and_the_past_do_not_hold_what_works() {
    check(&[
        ("Deployed=True BackupReady=False=NotConfigured", Ready),
        ("Deployed=True UpgradeAvailable=False", Ready),
        ("Ready=True BackupsSuspended=True", Ready),
        ("Ready=True Forwarding=True", Ready),
        ("Ready=True Upgrading=True=UpgradeCompleted", Ready),
        ("Ready=True Upgrading=True=NewVersionAvailable", Pending),
        ("Creating=True==2020-01-01T00:00:00Z Ready=True==2020-01-01T00:01:00Z", Ready),
        ("Creating=True==2020-01-01T00:02:00Z Ready=True==2020-01-01T00:01:00Z", Pending),
    ]);
}

#[test]
fn conditions_are_read_in_their_less_usual_shapes() {
    check_fields(&[
        ("widgetConditions: [{type: Ready, status: 'False'}]", Pending),
        ("conditions: [{type: Ready, state: 'False'}]", Pending),
        ("conditions: [{type: Ready, status: Healthy}]", Ready),
        ("conditions: [{type: Purple, status: 'True', message: the paint is missing}]", Pending),
    ]);
}
