use std::time::Duration;

use serde_json::json;

use super::{check_kind, state};
use crate::verdict::{
    Context,
    State::{self, *},
    conventions::evaluate,
    tests::{defined_by, object},
};

/// Returns the states of a resource without a status: when it is new, when it is old, and when its age is unknown.
fn states(version: &str) -> [State; 3] {
    [Some(0), Some(60), None].map(|seconds| state("", "", &defined_by(version, seconds)))
}

fn with_status(properties: &str) -> String {
    format!("schema: {{openAPIV3Schema: {{properties: {{status: {{properties: {{{properties}}}}}}}}}}}")
}

#[test]
fn a_status_that_the_schema_rules_out_is_not_awaited() {
    assert_eq!(states("schema: {openAPIV3Schema: {properties: {spec: {}}}}"), [Ready; 3]);
}

#[test]
fn a_status_that_is_only_allowed_or_declared_gets_a_grace_period() {
    let open = "schema: {openAPIV3Schema: {x-kubernetes-preserve-unknown-fields: true}}";
    for version in [open, "subresources: {status: {}}", &with_status("id: {}")] {
        assert_eq!(states(version), [Pending, Unverified, Unverified], "{version}");
    }
    for properties in ["conditions: {type: array}", "phase: {type: string}"] {
        assert_eq!(states(&with_status(properties)), [Pending, Unverified, Pending], "{properties}");
    }
}

#[test]
fn a_status_that_the_crd_shows_or_describes_is_awaited() {
    let versions = [
        "additionalPrinterColumns: [{name: Ready, jsonPath: .status.ready}]",
        "additionalPrinterColumns: [{name: Sync Status, jsonPath: .status.sync}]",
        &with_status("phase: {type: string, enum: [Pending, Ready]}"),
        &with_status("conditions: {description: 'The known type is `Ready`.'}"),
    ];
    for version in versions {
        assert_eq!(states(version), [Pending; 3], "{version}");
        assert_eq!(state("suspend: true", "", &defined_by(version, Some(60))), Unverified, "{version}");
    }
}

#[test]
fn a_live_resource_whose_crd_cannot_be_read_does_not_hang() {
    let old = Context { age: Some(Duration::from_secs(60)), ..Context::default() };
    assert_eq!(state("", "", &old), Unverified);
}

#[test]
fn without_a_crd_or_an_age_only_configuration_may_lack_a_status() {
    check_kind("Widget", &[("", "", Pending), ("", "id: ''", Pending), ("", "id: a", Unverified)]);
    let mut config = object("a.test/v1", "WidgetConfig", "", "");
    config["status"] = json!(null);
    assert_eq!(evaluate(&config, &Context::default()).state, Unverified);
    config["metadata"]["finalizers"] = json!(["a.test/cleanup"]);
    assert_eq!(evaluate(&config, &Context::default()).state, Pending);
}

#[test]
fn an_empty_list_of_conditions_is_still_to_be_filled() {
    let old = defined_by("subresources: {status: {}}", Some(60));
    assert_eq!(state("", "conditions: [], observedGeneration: 2", &old), Pending);
    assert_eq!(state("", "conditions: [], phase: Ready", &old), Ready);
    check_kind("CronWidget", &[("", "conditions: []", Unverified)]);
}

#[test]
fn an_empty_phase_or_an_unfinished_run_is_still_to_be_reported_on() {
    check_kind("Widget", &[("", "id: a, phase: ''", Pending)]);
    let started = "startTime: '2020-01-01T00:00:00Z'";
    let finished = format!("{started}, completionTime: '2020-01-01T00:01:00Z'");
    check_kind("WidgetBackup", &[("", started, Pending), ("", &finished, Unverified)]);
}
