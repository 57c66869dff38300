//! Compares the manifests of two revisions.

use std::collections::BTreeMap;

use serde_json::Value;
use settle_core::{
    Object, ObjectId,
    desired::{Desired, OwnerLabel},
    revision::Content,
};

use super::{
    object_diff::{DiffKind, ObjectDiff},
    text,
};

/// Returns the objects that differ between two revisions, in the order of their ids.
pub fn between_revisions(old: &Content<'_>, new: &Content<'_>) -> Vec<ObjectDiff> {
    let mut pairs: BTreeMap<&ObjectId, [Option<&Object>; 2]> = BTreeMap::new();
    for (side, content) in [old, new].into_iter().enumerate() {
        for object in content.objects() {
            pairs.entry(&object.id).or_default()[side] = Some(object);
        }
    }
    let diff = |(id, pair): (&ObjectId, [Option<&Object>; 2])| {
        let (kind, reason, text) = match pair.map(|object| object.map(as_applied)) {
            [Some(before), Some(after)] if before == after => return None,
            [Some(before), Some(after)] => (DiffKind::Update, "", text::unified(Some(&before), &after)),
            [None, Some(after)] if old.left_alone.contains(id) => (
                DiffKind::Update,
                "the first of the two does not have its manifest",
                text::unified(None, &after),
            ),
            [None, Some(after)] => (DiffKind::Create, "", text::unified(None, &after)),
            [_, None] if new.left_alone.contains(id) => {
                (DiffKind::Keep, "it has left the input", String::new())
            }
            [_, None] => (DiffKind::Prune, "", String::new()),
        };
        Some(ObjectDiff::unplanned(id, kind, reason, text))
    };
    let mut diffs: Vec<ObjectDiff> = pairs.into_iter().filter_map(diff).collect();
    ObjectDiff::mask_copies(&mut diffs, old.objects().chain(new.objects()).map(|object| &object.body));
    diffs
}

/// Returns a manifest as it is sent, so that a Secret's `stringData` and `data` compare alike.
fn as_applied(object: &Object) -> Value {
    Desired::new(object, &object.id.namespace, &OwnerLabel::unnamed()).body().clone()
}
