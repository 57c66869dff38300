use super::{conditions, state};
use crate::verdict::{Context, State::*, tests::defined_by};

fn with_column(name: &str, path: &str) -> Context {
    defined_by(&format!("additionalPrinterColumns: [{{name: {name}, jsonPath: '{path}'}}]"), Some(60))
}

fn with_phase(schema: &str) -> Context {
    let status = format!("{{properties: {{phase: {{type: string, {schema}}}}}}}");
    defined_by(&format!("schema: {{openAPIV3Schema: {{properties: {{status: {status}}}}}}}"), Some(60))
}

#[test]
fn the_ready_column_names_the_summary_condition() {
    let context = with_column("Ready", r#".status.conditions[?(@.type == "Purple")].status"#);
    let lists = ["Purple=True CacheReady=False", "Purple=False Synced=True", "Synced=True"];
    assert_eq!(lists.map(|list| state("", &conditions(list), &context)), [Ready, Pending, Pending]);
}

#[test]
fn a_column_names_the_field_that_sums_up() {
    let context = with_column("State", ".status.engine.gear");
    let statuses = ["engine: {gear: Running}", "engine: {gear: Starting}", "id: a"];
    assert_eq!(statuses.map(|status| state("", status, &context)), [Ready, Pending, Pending]);
    assert_eq!(state("", "id: a", &with_column("Status", ".status.message")), Unverified);
}

#[test]
fn an_absent_count_of_ready_replicas_is_zero() {
    let context = with_column("Ready", ".status.readyReplicas");
    assert_eq!(state("replicas: 1", "phase: Running", &context), Pending);
    assert_eq!(state("replicas: 0", "phase: Running", &context), Ready);
}

#[test]
fn an_enum_places_a_phase_in_its_life_cycle() {
    let cases = [
        ("Purple", "Purple, Ready", Pending),
        ("Purple", "Pending, Purple, Failed", Ready),
        ("Purple", "Pending, Purple, Mauve", Unverified),
        ("Provisioned", "Pending, Provisioned", Ready),
        ("Provisioned", "Pending, Provisioned, Running", Pending),
        ("Running", "Pending, Running, Completed", Pending),
        ("Running", "Pending, Running, Stopped, Completed", Ready),
    ];
    for (phase, values, expected) in cases {
        let context = with_phase(&format!("enum: [{values}]"));
        assert_eq!(state("", &format!("phase: {phase}"), &context), expected, "{phase} of {values}");
    }
}

#[test]
fn a_description_explains_an_unknown_phase() {
    let context = with_phase(
        r#"description: "- Purple: it is ready for use.\n- `Mauve` means that it is being installed.\n- Teal: it failed.""#,
    );
    let states =
        ["Purple", "Mauve", "Teal", "Pink"].map(|phase| state("", &format!("phase: {phase}"), &context));
    assert_eq!(states, [Ready, Pending, Pending, Unverified]);
}

#[test]
fn an_unknown_phase_gets_a_grace_period() {
    assert_eq!(
        [0, 60].map(|age| state("", "phase: Purple", &defined_by("", Some(age)))),
        [Pending, Unverified]
    );
}
