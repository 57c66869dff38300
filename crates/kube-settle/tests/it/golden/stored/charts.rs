//! One chart, as it was stored without a record and with one.
//!
//! For `unrecorded`, the first release ran `settle up` with the color red and then with blue. It dropped the final line break
//! of the ConfigMap's file, and kept the hash of red. `release` is from the program that introduced records, which ran
//! `settle apply --chart ./shop --name shop --set-value color=blue`.

use serde_json::{Value, json};
use settle_testbed::{Cluster, tools};

use super::{Fixture, loaded_objects, writes};
use crate::SETTLE;

fn load(name: &str) -> Cluster {
    let cluster = Cluster::shared(SETTLE, &format!("golden-{name}"));
    tools::install(&tools::HELM);
    cluster.use_helm(&tools::HELM_4);
    let fixture = Fixture::new(name, &cluster);
    fixture.copy(&["shop/Chart.yaml", "shop/templates/all.yaml"], &cluster, ".");
    fixture.load_objects(&cluster);
    cluster
}

#[test]
fn a_chart_without_a_record_gets_one_and_stays_as_it_is_until_its_next_upgrade() {
    let cluster = load("unrecorded");
    Fixture::new("unrecorded", &cluster).copy(&["settle.yaml"], &cluster, ".");
    let data =
        |object: &str| -> Value { cluster.get(&format!("{object} -n golden-unrecorded"))["data"].take() };
    let state = || {
        (data("cm settings"), data("secret login"), cluster.kubectl("get pods -n golden-unrecorded -o name"))
    };
    let before = state();
    cluster.settle("up --set COLOR=blue").exits(0);
    assert_eq!(state(), before);
    cluster.helm("status shop -n golden-unrecorded").exits(0).says("STATUS: deployed");
    assert_eq!(writes(&cluster.settle("up --set COLOR=blue -o json").exits(0)), [""; 0]);

    cluster.write("shop/values.yaml", "unrelated: true");
    cluster.settle("up --set COLOR=blue").exits(0);
    assert_eq!(data("cm settings"), json!({"file": "color: blue\n", "old-api": "false", "revision": "2"}));
    assert_eq!(data("secret login")["password"], before.1["password"]);
    assert_ne!(data("secret login")["hash"], before.1["hash"]);
}

#[test]
fn a_record_is_still_the_sets_own_and_needs_no_write() {
    let cluster = load("release");
    let apply = "apply --chart ./shop --name shop -n golden-release -o json --set-value color=blue";
    let without_inventory = || {
        let mut objects = loaded_objects(&cluster);
        // The inventory notes which APIs the cluster serves, and those are not the ones that it was stored with.
        objects.as_array_mut().unwrap().retain(|object| object["metadata"]["name"] != "settle-release-shop");
        objects
    };
    let before = without_inventory();
    assert_eq!(writes(&cluster.settle(apply).exits(0)), [""; 0]);
    assert_eq!(without_inventory(), before);

    cluster.settle("delete --name shop -n golden-release --yes").exits(0);
    assert!(!cluster.has("deployments,secrets -n golden-release"));
}
