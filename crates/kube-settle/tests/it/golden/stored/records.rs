//! The records of shared objects, rewritten values, selector keys, empty files and members that are still needed.
//!
//! The first release had none of these, so this fixture is from the program that introduced them. The ConfigMap `theirs` was
//! made with kubectl, and a webhook rewrote the Secret `password`. Then `settle apply -f app --name shop --prune` ran twice, on
//! `app.yaml`, `added.yaml` and an empty `later.yaml`. Only the first input had the Secret `needed` too. Last, a controller
//! added `track` to the Service's selector.

use serde_json::json;
use settle_testbed::Cluster;

use super::{Fixture, loaded_objects, writes};
use crate::SETTLE;

const PRUNE: &str = "apply -f app --name shop -n golden-records --prune -o json";

#[test]
fn the_records_on_objects_and_in_an_inventory_keep_their_meaning() {
    let cluster = Cluster::shared(SETTLE, "golden-records");
    let fixture = Fixture::new("records", &cluster);
    fixture.copy(&["app.yaml", "added.yaml"], &cluster, "app");
    cluster.write("app/later.yaml", "");
    fixture.load_objects(&cluster);
    let objects_before = loaded_objects(&cluster);
    assert_eq!(writes(&cluster.settle(PRUNE).exits(0)), ["kept Secret/needed"]);
    assert_eq!(loaded_objects(&cluster), objects_before);

    let edited = fixture.text("app.yaml").replace("app: web", "name: web").replace("needed", "other");
    cluster.write("app/app.yaml", edited);
    std::fs::remove_file(cluster.path("app/added.yaml")).unwrap();
    cluster.settle(PRUNE).exits(0);
    let get = |object: &str| cluster.get(&format!("{object} -n golden-records"));
    assert_eq!(get("service web")["spec"]["selector"], json!({"name": "web", "track": "stable"}));
    assert_eq!(get("configmap theirs")["data"], json!({"own": "x", "same": "x"}));
    assert!(!cluster.has("secret needed -n golden-records"));
}
