//! What a local cluster with real nodes adds to its folder: `nodes.json` and `images/names.json`.
//!
//! These formats are newer than the first release, so `settle up` of commit f282795 wrote them. One plain folder
//! stands for the node's cgroups.

use std::fs;

use serde_json::json;
use settle_testbed::{Sandbox, images::Image, tools};

use super::{Fixture, assert_keeps, local, read_json, until_all_have_ended};
use crate::SETTLE;

const FOLDER: &str = "home/clusters/real";

#[test]
fn old_nodes_are_found_and_stopped_and_old_images_stay() {
    // The image that is loaded below needs BusyBox.
    let Some(()) = tools::provide_real_nodes() else { return };
    let sandbox = Sandbox::new(SETTLE);
    let folder = sandbox.state_dir("real");
    let mut control_plane = local::fixture(&sandbox);
    drop(control_plane.start_stand_ins(&local::PROCESSES));
    control_plane.copy(&["state.json"], &sandbox, FOLDER);
    let mut fixture = Fixture::new("real-nodes", &sandbox);
    let mut stand_ins = fixture.start_stand_ins(&["dns", "gateway", "network", "pasta", "process"]);
    fixture.copy(&["settle.yaml"], &sandbox, ".");
    fixture.copy(&["nodes.json"], &sandbox, FOLDER);
    fixture.copy(&["names.json"], &sandbox, &format!("{FOLDER}/images"));
    fs::create_dir(sandbox.path("cgroup")).unwrap();

    sandbox.settle("stop").exits(0);
    until_all_have_ended(&mut stand_ins);
    assert!(!sandbox.path("cgroup").exists());
    let mut expected = fixture.json("nodes.json");
    expected["isStarting"] = json!(true);
    expected["daemons"] = json!({});
    expected["nodes"]["node-1"]["process"] = json!(null);
    expected["nodes"]["node-1"]["cgroups"] = json!([]);
    assert_keeps(&read_json(&folder.join("nodes.json")), &expected);

    sandbox.write("new.tar", Image::busybox().save("example.test/new:1"));
    sandbox.settle("image load new.tar").exits(0);
    let names = read_json(&folder.join("images/names.json"));
    assert!(names["images"]["example.test/new:1"].is_object());
    assert_keeps(&names["images"], &fixture.json("names.json")["images"]);
}
