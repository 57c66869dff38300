use serde_json::{Value, json};

use super::*;

fn part(name: &str, version: &str, settings: Value) -> ClusterPart {
    ClusterPart {
        name: name.into(),
        version: Version::parse(version),
        settings: serde_json::from_value(settings).unwrap(),
        ..ClusterPart::default()
    }
}

fn shape(version: &str, pools: &[(&str, &str, u8)]) -> ClusterShape {
    let pools = pools
        .iter()
        .map(|(name, version, count)| part(name, version, json!({"count": count, "size": "small"})));
    ClusterShape { control_plane: part("", version, json!({})), pools: pools.collect() }
}

fn plan(wanted: &ClusterShape, seen: &ClusterShape) -> Vec<String> {
    match (Planner { noun: "pool", immutable: &["size"] }).plan(wanted, seen) {
        Ok(changes) => changes.iter().map(ClusterChange::to_string).collect(),
        Err(error) => vec![error.message],
    }
}

#[test]
fn the_control_plane_goes_first_and_capacity_is_added_before_it_is_taken() {
    let seen = shape("1.33.4", &[("old", "1.33.4", 1), ("less", "1.33.4", 3), ("more", "1.33.4", 1)]);
    assert_eq!(
        plan(&shape("1.34", &[("less", "", 1), ("more", "1.34", 2), ("new", "1.34", 1)]), &seen),
        [
            "upgrade the control plane from 1.33.4 to 1.34",
            "update pool more: count from 1 to 2",
            "add pool new",
            "upgrade pool more from 1.33.4 to 1.34",
            "update pool less: count from 3 to 1",
            "remove pool old",
        ]
    );
    assert!(
        plan(&ClusterShape { control_plane: part("", "1.33", json!({})), ..seen.clone() }, &seen).is_empty()
    );
}

#[test]
fn what_cannot_be_done_is_refused() {
    let seen = shape("1.33.4", &[("a", "1.30.1", 1)]);
    let mut resized = seen.clone();
    resized.pools[0].settings.insert("size".into(), "large".into());
    for (wanted, expected) in [
        (shape("1.33.2", &[]), "cannot be downgraded to 1.33.2"),
        (shape("1.32", &[]), "cannot be downgraded to 1.32"),
        (shape("1.35.0", &[]), "cannot skip a minor version"),
        (shape("1.34.0", &[("a", "1.34.0", 1)]), "1.30.1, which is more than 3 minor versions behind"),
        (shape("", &[("b", "1.33.5", 1)]), "1.33.5, which is newer than the control plane's 1.33.4"),
        (resized, "`size` of pool a cannot be changed"),
    ] {
        assert!(plan(&wanted, &seen)[0].contains(expected), "{:?}", plan(&wanted, &seen));
    }
}

#[test]
fn a_failed_pool_is_repaired_or_else_replaced() {
    let mut wanted = shape("", &[("a", "", 1)]);
    let mut seen = shape("1.33.4", &[("a", "1.33.4", 1)]);
    seen.pools[0].is_broken = true;
    assert_eq!(plan(&wanted, &seen), ["repair pool a"]);
    wanted.pools[0].settings.insert("size".into(), "large".into());
    assert_eq!(plan(&wanted, &seen), ["`size` of pool a cannot be changed"]);
    seen.pools[0].is_replaceable = true;
    assert_eq!(plan(&wanted, &seen), ["remove pool a, which has failed", "add pool a"]);
}

#[test]
fn etcd_must_have_a_quorum_before_and_after() {
    assert!(keeps_quorum(3, 2, false) && keeps_quorum(2, 1, true));
    assert!(!keeps_quorum(3, 1, true) && !keeps_quorum(2, 1, false) && !keeps_quorum(1, 0, true));
}
