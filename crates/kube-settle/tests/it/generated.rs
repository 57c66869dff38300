//! The committed files that `settle` itself prints.

use settle_core::cluster_file::{ClusterFile, OuterVariables};
use settle_testbed::{Sandbox, tools};

use crate::SETTLE;

#[test]
fn they_are_current() {
    for (command, path) in [
        ("schema", "docs/settle.schema.json"),
        ("manual --markdown", "docs/reference.md"),
        ("operator --manifests settle", "deploy/operator.yaml"),
    ] {
        let committed = std::fs::read_to_string(tools::workspace().join(path)).unwrap();
        assert!(
            Sandbox::new(SETTLE).settle(command).exits(0).stdout == committed,
            "run `settle {command} >{path}`"
        );
    }
}

#[test]
fn the_hosts_example_is_a_valid_file() {
    let bytes = std::fs::read(tools::workspace().join("examples/hosts/settle.yaml")).unwrap();
    let file = ClusterFile::parse("f", &bytes, OuterVariables::NONE, None).unwrap();
    assert_eq!(file.spec.provision.len(), 5);
}
