//! Reading files and flags. No cluster is involved.

use settle_testbed::{Outcome, Sandbox, manifests::*};

use crate::SETTLE;

#[test]
fn folders_are_read_one_level_deep_unless_asked() {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.write("in/a.yml", config_map("a", ""));
    sandbox.write("in/notes.txt", "not: [yaml");
    sandbox.write("in/deep/b.json", r#"{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "b"}}"#);
    std::os::unix::fs::symlink("..", sandbox.path("in/deep/loop")).unwrap();
    sandbox.settle("plan --offline -f in").exits(0).says("1 object,");
    sandbox
        .settle("plan --offline -R -f in")
        .exits(0)
        .says("secret/b in default (in/deep/b.json:1)")
        .says("2 objects");
    let stdin = std::fs::File::open(sandbox.path("in/a.yml")).unwrap();
    Outcome::of(sandbox.command("plan --offline -n shop -f -").stdin(stdin))
        .exits(0)
        .says("configmap/a in shop (<stdin>:2)");
}

#[test]
fn bad_input_exits_2_before_any_cluster_is_made() {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.write("a.yaml", config_map("a, namespace: own", ""));
    sandbox.write("b.yaml", config_map("b", ""));
    sandbox.write("empty.yaml", "# nothing\n");
    sandbox
        .cluster_file("missing", "\n  addons:\n  - name: a\n    manifests:\n    - a.yaml\n    - gone.yaml");
    sandbox.cluster_file(
        "cycle",
        "{addons: [{name: a, manifests: [a.yaml], needs: [b]}, {name: b, manifests: [b.yaml], needs: [a]}]}",
    );
    sandbox.cluster_file("typo", "\n  pool: []");
    sandbox.cluster_file("version", "{version: 1.2.3}");
    let commands = [
        "up",
        "up -f a.yaml",
        "up -f missing.yaml",
        "up -f cycle.yaml",
        "up -f typo.yaml",
        "up -f version.yaml",
        "apply -f empty.yaml",
        "apply -f http://127.0.0.1/a.yaml?token=hunter2",
        "plan --offline -f a.yaml -n other",
    ];
    let transcript =
        commands.map(|command| format!("$ settle {command}\n{}\n", sandbox.settle(command).exits(2).stderr));
    insta::assert_snapshot!(transcript.concat());
    assert!(!sandbox.state_dir("cycle").exists() && !sandbox.state_dir("version").exists());
}

#[test]
fn a_broken_kubeconfig_is_not_quoted() {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.write("in.yaml", config_map("a", ""));
    sandbox.settle("apply -f in.yaml").exits(2).says("cannot use the kubeconfig");
    for broken in ["users:\n- name: u\n  user: {token: hunter2, ]\n", "users:\n- name: u\n  user: hunter2\n"]
    {
        let rest = "current-context: c\ncontexts: [{name: c, context: {user: u}}]";
        sandbox.write("kubeconfig", format!("{broken}{rest}"));
        sandbox.settle("apply -f in.yaml").exits(2).says("kubeconfig:3").never_says("hunter2");
    }
}

#[test]
fn a_result_that_cannot_be_written_is_a_failure() {
    let full = std::fs::File::create("/dev/full").unwrap();
    assert_eq!(
        Sandbox::new(SETTLE)
            .command("schema")
            .stdout(full)
            .stderr(std::process::Stdio::null())
            .status()
            .unwrap()
            .code(),
        Some(1)
    );
}
