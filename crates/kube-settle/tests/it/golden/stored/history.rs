//! The revisions of a chart, and a saved plan to install it. Both are from the program that introduced them.
//!
//! For `revisions`, it ran `settle apply --chart ./shop --name shop` with the color red and then with blue. For `plan`, it ran
//! `settle plan --out` with red. The chart has a hook, a ConfigMap with the color, and one that is named after the color.

use settle_core::Json;
use settle_testbed::{Cluster, tools};
use sha2::{Digest, Sha256};

use super::{Fixture, writes};
use crate::{SETTLE, history::outcomes};

#[test]
fn stored_revisions_are_listed_and_rolled_back_to() {
    let cluster = Cluster::shared(SETTLE, "golden-revisions");
    cluster.use_helm(&tools::HELM_4);
    Fixture::new("revisions", &cluster).load_objects(&cluster);
    let set = "--name shop -n golden-revisions";
    assert_eq!(outcomes(&cluster, set), ["1 ready", "2 ready"]);

    let mut written = writes(&cluster.settle(&format!("rollback {set} --yes -o json")).exits(0));
    written.sort();
    let expected = [
        "created ConfigMap/only-red",
        "deleted ConfigMap/only-blue",
        "updated ConfigMap/hook",
        "updated ConfigMap/settings",
    ];
    assert_eq!(written, expected);
    cluster.helm("get values shop -n golden-revisions").exits(0).says("color: red");
}

#[test]
fn a_saved_plan_is_applied() {
    let cluster = Cluster::shared(SETTLE, "golden-plan");
    cluster.use_helm(&tools::HELM_4);
    let mut fixture = Fixture::new("plan", &cluster);
    fixture.set("uid", cluster.get("namespace kube-system").uid());
    let text = fixture.text("shop.plan");
    let checked = text.split_once(r#""plan":"#).unwrap().1.strip_suffix('}').unwrap();
    fixture.set("sha256", hex::encode(Sha256::digest(checked)));
    fixture.copy(&["shop.plan"], &cluster, ".");

    cluster.settle("apply --plan shop.plan").exits(0).says("3 created");
    assert_eq!(cluster.get("configmap settings")["data"]["color"], "red");
    cluster.helm("status shop").exits(0).says("STATUS: deployed");
}
