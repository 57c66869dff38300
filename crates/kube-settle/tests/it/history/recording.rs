//! What runs record, and how `settle history` and `settle list` show it.

use serde_json::json;
use settle_core::Json;
use settle_testbed::{Cluster, Outcome, manifests::*};

use super::{failing_job, outcomes, revisions};
use crate::SETTLE;

const APPLY: &str = "apply -f in.yaml --name shop --prune";
const SHOP: &str = "--name shop";

fn versions_of_secrets(cluster: &Cluster) -> String {
    cluster.kubectl("get secrets -o jsonpath={..metadata.resourceVersion}")
}

#[test]
fn a_run_that_changes_a_set_records_who_what_and_how_it_ended() {
    let cluster = Cluster::shared(SETTLE, "recorded");
    cluster.write("in.yaml", config_map("a", "size: small") + &config_map("b", ""));
    let git = "git -c user.name=test -c user.email=test@example.test";
    let commit =
        cluster.shell(&format!("git init -q; git add in.yaml; {git} commit -qm first; git rev-parse HEAD"));
    let mut in_ci = cluster.command(APPLY);
    Outcome::of(in_ci.env("CI_JOB_URL", "https://ci.example.test/7")).exits(0).says("recorded as revision 1");

    let before = versions_of_secrets(&cluster);
    cluster.settle(APPLY).exits(0).never_says("revision");
    assert_eq!(versions_of_secrets(&cluster), before);

    cluster.write("in.yaml", config_map("a", "size: large") + &failing_job("migrate"));
    cluster.settle(APPLY).exits(1);
    cluster.write("in.yaml", config_map("a", "size: large"));
    cluster.settle(APPLY).exits(0);

    let [first, second, third] = &revisions(&cluster, SHOP)[..] else { panic!() };
    let user = cluster.kubectl("auth whoami -o jsonpath={.status.userInfo.username}");
    assert_eq!(
        [&first["user"], &first["commit"], &first["job"]],
        [&*user, commit.trim(), "https://ci.example.test/7"]
    );
    assert_eq!([&first["outcome"], &second["outcome"], &third["outcome"]], ["ready", "failed", "ready"]);
    assert_eq!(second["commit"], format!("{}-dirty", commit.trim()));
    assert_eq!([&second["created"], &second["updated"], &third["deleted"]], [1, 1, 2]);
    assert!(second["error"].text().starts_with("job/migrate in recorded: "), "{second}");
    let created = cluster.get("configmap a")["metadata"]["creationTimestamp"].time().unwrap();
    assert!(first["time"].time().unwrap().duration_since(created).as_secs().abs() < 60, "{first}");

    cluster
        .settle("history --name shop")
        .exits(0)
        .says("updated configmap/a in recorded")
        .says(&commit[..12]);
    let listed = cluster.settle("list").exits(0).stdout;
    let row: Vec<&str> = listed.lines().nth(1).unwrap().split_whitespace().take(6).collect();
    assert_eq!(row, ["recorded", "shop", "manifests", "1", "3", "ready"]);
    cluster.settle("list -n default").exits(0).never_says("recorded");
    cluster.settle("list -A").exits(0).says("recorded");

    cluster.settle("delete --name shop --yes").exits(0);
    assert!(!cluster.has("secrets"));
    cluster.settle("history --name shop").exits(2).says("there is no set shop in recorded");
}

#[test]
fn a_diff_between_revisions_shows_no_value_of_a_secret() {
    let cluster = Cluster::shared(SETTLE, "history-diff");
    for (password, other) in [("first-password", "old"), ("second-password", "new")] {
        let copy = config_map("copy", &format!("url: 'db://{password}@db', mode: {other}"));
        cluster.write(
            "in.yaml",
            secret("db", &format!("password: {password}")) + &copy + &config_map(other, ""),
        );
        cluster.settle(APPLY).exits(0);
    }
    for flags in ["", "--diff 1", "--diff 2", "--diff 2 1", "--diff 1 2 -o json"] {
        let shown = cluster.settle(&format!("history --name shop {flags}")).exits(0);
        shown.never_says("-password").never_says("LXBhc3N3b3Jk").never_says("wYXNzd29y");
    }
    insta::assert_snapshot!(cluster.settle("history --name shop --diff 1 2").stdout);
    cluster.settle("history --name shop --diff 1 9").exits(2).says("these revisions: 1, 2");
}

#[test]
fn ten_revisions_are_kept_and_the_last_that_was_ready() {
    let cluster = Cluster::shared(SETTLE, "trimmed-history");
    for round in 1..=14 {
        cluster.write("in.yaml", config_map("a", &format!("round: '{round}'")));
        cluster.settle(&format!("{APPLY} {}", if round > 2 { "--no-wait" } else { "" })).exits(0);
    }
    let kept = outcomes(&cluster, SHOP);
    assert_eq!([&kept[0], &kept[1], &kept[10]], ["2 ready", "5 applied", "14 applied"]);
    assert_eq!(cluster.get("secrets")["items"].items().len(), 11);

    // This run changes nothing, and is the first to see the last revision ready.
    cluster.settle(APPLY).exits(0).says("no writes");
    assert_eq!(outcomes(&cluster, SHOP).last().unwrap(), "14 ready");
}

#[test]
fn a_user_who_may_not_write_secrets_gets_a_warning() {
    let cluster = Cluster::shared(SETTLE, "no-history");
    let base = "{apiGroups: ['', coordination.k8s.io], resources: [configmaps, leases], verbs: ['*']}";
    cluster.kubeconfig_with_role("blind", &format!("[{base}]"));
    cluster.kubeconfig_with_role(
        "reader",
        &format!("[{base}, {{apiGroups: [''], resources: [secrets], verbs: [list]}}]"),
    );
    for user in ["blind", "reader"] {
        cluster.write("in.yaml", config_map("a", &format!("by: {user}")));
        let apply = || cluster.settle(&format!("{APPLY} --kubeconfig {user}")).exits(0);
        apply().says("warning: this run is not in the set's history").says("forbidden");
        apply().never_says("history");
        cluster.settle(&format!("list --kubeconfig {user}")).exits(0).says("shop");
    }
    cluster.settle("history --name shop").exits(0).says("has no history");

    cluster.write("in.yaml", config_map("a", "by: admin"));
    cluster.settle(APPLY).exits(0);
    cluster.settle("history --name shop").exits(0).says("the state before revision 1 was not recorded");
}

#[test]
fn a_damaged_revision_is_left_out_and_a_newer_one_is_refused() {
    let cluster = Cluster::shared(SETTLE, "odd-history");
    let apply = |round: u8| {
        cluster.write("in.yaml", config_map("a", &format!("round: '{round}'")));
        cluster.settle(APPLY).exits(0)
    };
    let set_summary = |revision: u8, summary: &str| {
        cluster.write(
            "patch.json",
            json!({"metadata": {"annotations": {"kubesettle.dev/summary": summary}}}).to_string(),
        );
        cluster.kubectl(&format!(
            "patch secret settle-revision.settle-set-shop.{revision} --patch-file patch.json"
        ));
    };
    apply(1);
    set_summary(1, "{");
    cluster.settle("history --name shop").exits(0).says("settle-set-shop.1 is damaged");
    apply(2);
    assert_eq!(outcomes(&cluster, SHOP), ["2 ready"]);

    set_summary(2, r#"{"format":2}"#);
    cluster.settle("history --name shop").exits(2).says("has format 2").says("upgrade Settle");
    let before = versions_of_secrets(&cluster);
    apply(3).says("not in the set's history").says("has format 2");
    assert_eq!(versions_of_secrets(&cluster), before);
}

#[test]
fn a_history_leaves_a_quarter_of_a_quota_of_secrets_free() {
    let cluster = Cluster::shared(SETTLE, "history-quota");
    cluster.put(&object("v1", "ResourceQuota", "q", "spec: {hard: {secrets: 4}}"));
    let apply = |round: u8, secrets: &[&str], flags: &str| {
        let used = cluster.get("secrets")["items"].items().len();
        cluster.kubectl(&format!(
            "wait resourcequota/q --timeout 2m --for jsonpath={{.status.used.secrets}}={used}"
        ));
        let secrets: String = secrets.iter().map(|name| secret(name, "")).collect();
        cluster.write("in.yaml", config_map("a", &format!("round: '{round}'")) + &secrets);
        cluster.settle(&format!("{APPLY} {flags}")).exits(0)
    };
    apply(1, &[], "");
    for round in 2..=5 {
        apply(round, &[], "--no-wait");
    }
    assert_eq!(outcomes(&cluster, SHOP), ["1 ready", "4 applied", "5 applied"]);
    apply(6, &["one"], "--no-wait");
    assert_eq!(outcomes(&cluster, SHOP), ["1 ready", "6 applied"]);
    apply(7, &["one", "two"], "").says("the quota of Secrets in history-quota is nearly used up");
}
