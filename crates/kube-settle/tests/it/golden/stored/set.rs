//! A named set: its inventory, its digest key, and the manifest and config digests on its objects.
//!
//! The release ran `settle apply --name shop` twice. The first input had another color, and the Namespace
//! `golden-set-data` too. The second was `app.yaml` and `retired.yaml`, with `--prune`. So the Deployment has been
//! restarted once for its config, and the Namespace has been spared.

use settle_testbed::Cluster;

use super::{Fixture, loaded_objects, writes};
use crate::{SETTLE, history::outcomes};

const SET: &str = "--name shop -n golden-set -o json";

#[test]
fn an_old_set_needs_no_write_and_is_pruned_by_its_inventory() {
    let cluster = Cluster::shared(SETTLE, "golden-set");
    let fixture = Fixture::new("set", &cluster);
    fixture.copy(&["app.yaml", "retired.yaml"], &cluster, ".");
    fixture.load_objects(&cluster);
    let pods = || cluster.kubectl("get pods -n golden-set -o name");
    let objects_before = loaded_objects(&cluster);
    let pods_before = pods();

    // The Job has deleted itself and must not run again, and the spared Namespace is not reported again.
    let same = cluster.settle(&format!("apply -f app.yaml retired.yaml --prune {SET}")).exits(0);
    assert_eq!(writes(&same), [""; 0]);
    assert_eq!(loaded_objects(&cluster), objects_before);

    let roll_back = || cluster.settle("rollback --name shop -n golden-set --yes").exits(2);
    roll_back().says("shop has no history").says("the state before that cannot be rolled back to");

    let pruning = cluster.settle(&format!("apply -f app.yaml --prune {SET}")).exits(0);
    assert_eq!(writes(&pruning), ["deleted ConfigMap/retired"]);
    assert!(!cluster.has("configmap retired -n golden-set"));
    assert_eq!(pods(), pods_before);
    assert_eq!(outcomes(&cluster, "--name shop -n golden-set"), ["1 ready"]);
    roll_back().says("the state before revision 1 was not recorded, and cannot be rolled back to");

    let plan = cluster.settle(&format!("plan -f app.yaml --delete-data {SET}")).exits(0).events();
    let pruned = plan.iter().filter(|event| event["action"] == "prune");
    assert_eq!(Vec::from_iter(pruned.map(|event| &event["name"])), ["golden-set-data"]);
}
