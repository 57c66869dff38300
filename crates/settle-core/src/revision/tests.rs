use std::borrow::Cow;

use serde_json::json;

use super::{Outcome::*, *};
use crate::{Json, Location, Object, inventory::Set};

/// Returns a history of the addons `a` and `b`. Each entry has one letter for the content of each.
fn history(entries: &[(&str, Outcome)]) -> Revisions {
    let mut revisions = Revisions::default();
    for (number, (content, outcome)) in (1..).zip(entries) {
        let digests = ["a", "b"].map(String::from).into_iter().zip(content.chars().map(String::from));
        revisions.insert(Revision {
            number,
            outcome: *outcome,
            digests: digests.collect(),
            ..Revision::default()
        });
    }
    revisions
}

fn edit_newest(revisions: &mut Revisions, edit: impl FnOnce(&mut Revision)) {
    let mut newest = revisions.newest().unwrap().clone();
    edit(&mut newest);
    revisions.insert(newest);
}

fn target(revisions: &Revisions, addons: &[&str]) -> Option<u64> {
    let addons: Vec<String> = addons.iter().map(|addon| addon.to_string()).collect();
    revisions.rollback_target(&addons).ok().map(|revision| revision.number)
}

#[test]
fn a_rollback_skips_what_was_never_ready_and_what_is_no_different() {
    assert_eq!(
        target(&history(&[("x", Ready), ("y", Failed), ("z", Applied), ("w", Unfinished)]), &[]),
        Some(1)
    );
    assert_eq!(target(&history(&[("x", Ready), ("y", Ready), ("y", Ready)]), &[]), Some(1));
    assert_eq!(target(&history(&[("x", Ready), ("y", Ready), ("y", Failed)]), &[]), Some(2));
    assert_eq!(target(&history(&[("x", Failed), ("y", Ready)]), &[]), None);
    assert_eq!(target(&history(&[]), &[]), None);
}

#[test]
fn a_second_rollback_has_the_target_of_the_first() {
    for outcome in [Ready, Failed, Unfinished] {
        let mut revisions = history(&[("x", Ready), ("y", Ready), ("x", outcome)]);
        edit_newest(&mut revisions, |newest| newest.rollback_to = Some(1));
        assert_eq!(target(&revisions, &[]), Some(1), "{outcome:?}");
    }
}

#[test]
fn a_run_of_one_addon_proves_nothing_about_another() {
    let mut revisions = history(&[("xx", Ready), ("xy", Failed), ("zy", Ready)]);
    edit_newest(&mut revisions, |newest| {
        newest.only = vec!["a".into()];
        newest.unproved = ["b".into()].into();
    });
    assert_eq!([&[][..], &["a"], &["b"]].map(|addons| target(&revisions, addons)), [Some(1); 3]);
    assert_eq!(revisions.last_ready(&["a".into()]).unwrap().number, 3);

    edit_newest(&mut revisions, |newest| newest.mark_ready(&["b".into()]));
    assert_eq!(revisions.last_ready(&[]).unwrap().number, 3);
}

#[test]
fn the_last_ready_revision_outlasts_any_number_of_failures() {
    let mut entries = vec![("x", Ready), ("y", Ready)];
    entries.extend([("z", Failed); 12]);
    assert_eq!(Vec::from_iter(history(&entries).to_keep()), [2, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]);
}

#[test]
fn content_is_split_and_joined_and_any_damage_is_found() {
    let mut random = fastrand::Rng::with_seed(18);
    let noise: String = (0..2_000_000).map(|_| random.alphanumeric()).collect();
    let body =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"a": noise}});
    let object = Object::new(body, Location { file: "in.yaml".into(), line: 1 });
    let addon = StoredAddon {
        name: String::new(),
        namespace: "shop".into(),
        creates_namespace: false,
        needs: Vec::new(),
        objects: vec![Cow::Borrowed(&object)],
        chart: None,
        decrypted: Default::default(),
    };
    let content = Content { addons: vec![addon], ..Content::default() };
    let mut revision = Revision { number: 7, ..Revision::default() };
    let mut stored = secrets::pack(&Set::of_cluster("demo"), &mut revision, &content).unwrap();

    assert_eq!(stored.len(), 2);
    assert_eq!(secrets::summary(&stored[0]).unwrap(), Some(revision));
    assert_eq!(secrets::summary(&stored[1]).unwrap(), None);
    assert_eq!(secrets::unpack(7, &stored).unwrap().objects().next().unwrap().body, object.body);
    assert_eq!(secrets::unpack(7, &stored[..1]).unwrap_err().message, "revision 7 is damaged");

    let summary = &mut stored[0]["metadata"]["annotations"]["kubesettle.dev/summary"];
    *summary = summary.text().replace(r#""format":1"#, r#""format":2"#).into();
    assert!(secrets::summary(&stored[0]).unwrap_err().message.contains("has format 2"));
}
