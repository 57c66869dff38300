use crate::verdict::{State::*, tests::check};

#[test]
fn conditions_are_read_by_their_polarity() {
    let cases = [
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
    ];
    for (short, state) in cases {
        let long = |condition: &str| {
            let fields = ["type", "status", "reason"].into_iter().zip(condition.split('='));
            format!("{{{}}},", fields.map(|(key, value)| format!("{key}: '{value}',")).collect::<String>())
        };
        let status = format!("conditions: [{}]", short.split(' ').map(long).collect::<String>());
        check("a.test/v1", "Widget", &[("", &status, state, "")]);
    }
}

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
