//! `settle rollback`.

use std::fs;

use serde_json::json;
use settle_core::Json;
use settle_testbed::{Cluster, Outcome, Running, corpus, manifests::*};

use super::{failing_job, outcomes, revisions, shop};
use crate::SETTLE;

const APPLY: &str = "apply -f in.yaml --name shop --prune";
const ROLL_BACK: &str = "rollback --name shop --yes";
const SHOP: &str = "--name shop";

fn size(cluster: &Cluster, name: &str) -> String {
    cluster.get(&format!("configmap {name}"))["data"]["size"].text().into()
}

#[test]
fn after_a_crash_and_a_bad_config_it_ends_on_the_good_revision() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "rolled-back") else { return };
    cluster.write("in.yaml", shop("hello", false));
    cluster.settle(APPLY).exits(0);
    cluster.write("in.yaml", shop("hello", true) + &config_map("first-extra", ""));
    cluster.settle(APPLY).exits(1).says("out of memory");
    cluster.write("in.yaml", shop("bad", false) + &secret("second-extra", ""));
    cluster.settle(APPLY).exits(1).says("cannot greet");
    fs::remove_file(cluster.path("in.yaml")).unwrap();

    cluster.settle("rollback --name shop").exits(2).says("+  GREETING: hello").says("pass --yes");
    assert!(cluster.has("secret second-extra"));
    cluster.settle(ROLL_BACK).exits(0).says("rolling back to revision 1").says("Rolled back in");
    assert!(!cluster.has("configmap/first-extra secret/second-extra"));
    let pods = cluster.get("pods -l app=web");
    let staying: Vec<_> = pods["items"].items().iter().filter(|pod| !pod.is_terminating()).collect();
    assert_eq!(staying.len(), 2);
    for pod in staying {
        assert_eq!(cluster.exec(pod.name(), "cat /tmp/index.html").exits(0).stdout, "hello\n");
    }
    assert_eq!(outcomes(&cluster, SHOP), ["1 ready", "2 failed", "3 failed", "4 ready"]);
    assert_eq!(revisions(&cluster, SHOP)[3]["rollbackTo"], 1);

    // Neither a second rollback nor the old files have anything left to do.
    cluster.settle("rollback --name shop").exits(0).says("no writes");
    cluster.write("in.yaml", shop("hello", false));
    cluster.settle(APPLY).exits(0).says("no writes");
}

#[test]
fn from_a_ready_revision_it_goes_to_the_ready_one_before_or_to_the_one_named() {
    let cluster = Cluster::shared(SETTLE, "targets");
    cluster.settle(ROLL_BACK).exits(2).says("there is no set shop");
    for (value, flags) in [("one", ""), ("two", ""), ("three", "--no-wait"), ("four", "")] {
        cluster.write("in.yaml", config_map("a", &format!("size: {value}")));
        cluster.settle(&format!("{APPLY} {flags}")).exits(0);
        if value == "one" {
            cluster.settle(ROLL_BACK).exits(2).says("there is no earlier revision that was ready");
        }
    }
    for (flags, expected) in [("", "two"), ("", "two"), ("--to 1", "one"), ("--to 4", "four")] {
        cluster.settle(&format!("{ROLL_BACK} {flags}")).exits(0);
        assert_eq!(size(&cluster, "a"), expected);
    }
    cluster.settle(&format!("{ROLL_BACK} --to 3")).exits(0).says("revision 3 has never been seen ready");
    cluster.settle(&format!("{ROLL_BACK} --to 99")).exits(2).says("there is no revision 99");
}

#[test]
fn it_asks_on_a_terminal_and_does_only_what_it_has_shown() {
    let cluster = Cluster::shared(SETTLE, "asked");
    for value in ["one", "two"] {
        cluster.write("in.yaml", config_map("a", &format!("size: {value}")));
        cluster.settle(APPLY).exits(0);
    }
    cluster.shell("mkfifo answer");
    let answer = |text: &str, meanwhile: &dyn Fn()| {
        let pipe = fs::File::options().read(true).write(true).open(cluster.path("answer")).unwrap();
        // script(1) runs a command on a pseudo-terminal.
        let mut script = cluster.program("script".as_ref(), "--quiet --flush --return /dev/null --command");
        script.arg(r#""$SETTLE" rollback --name shop"#).env("SETTLE", SETTLE).env("TERM", "xterm");
        let mut rollback = Running::start(script.stdin(pipe));
        rollback.until_it_says("This will roll shop back to revision 1");
        meanwhile();
        fs::write(cluster.path("answer"), text).unwrap();
        rollback.finish().says("size: one")
    };
    answer("n\n", &|| {}).exits(2);
    answer("y\n", &|| cluster.put(&config_map("a", "size: edited"))).exits(2).says("the plan is out of date");
    assert_eq!(size(&cluster, "a"), "edited");
    answer("y\n", &|| {}).exits(0);
    assert_eq!(size(&cluster, "a"), "one");
}

#[test]
fn it_says_what_cannot_be_undone_and_deletes_no_data() {
    let cluster = Cluster::shared(SETTLE, "undone");
    let group = "undone.example.test";
    let claim = |name: &str, size: &str| {
        let spec = format!(
            "spec: {{storageClassName: growing, accessModes: [ReadWriteOnce], resources: {{requests: {{storage: {size}}}}}}}"
        );
        object("v1", "PersistentVolumeClaim", name, &spec)
    };
    let class =
        "provisioner: example.test/none, allowVolumeExpansion: true, volumeBindingMode: WaitForFirstConsumer";
    cluster.put(
        &(object("storage.k8s.io/v1", "StorageClass", "growing", class)
            + &config_map("adopted", "size: own")),
    );
    let crd = widget_crd(group, "Namespaced", "");
    let migration = |version: &str| job("migrate", "", &format!("args: [{version}]"), "");
    cluster
        .write("in.yaml", claim("data", "1Gi") + &crd + &migration("one") + &config_map("a", "size: small"));
    cluster.settle(&format!("{APPLY} --waive pvc/data")).exits(0);

    // Only a bound claim may grow.
    let volume = "spec: {storageClassName: growing, accessModes: [ReadWriteOnce], capacity: {storage: 2Gi}, \
                  hostPath: {path: /none}, claimRef: {namespace: undone, name: data}}";
    cluster.put(&object("v1", "PersistentVolume", "undone", volume));
    cluster.kubectl("wait pvc/data --timeout 2m --for jsonpath={.status.phase}=Bound");
    let second = [
        claim("data", "2Gi"),
        claim("more", "1Gi"),
        crd.replace("storage: true", "storage: false").replace(
            "versions: [",
            "versions: [{name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}, ",
        ),
        migration("two"),
        config_map("a", "size: large"),
        config_map("adopted", "size: taken"),
    ];
    cluster.write("in.yaml", second.concat());
    cluster.settle(&format!("{APPLY} --waive pvc/data --waive pvc/more")).exits(0);

    cluster
        .settle("rollback --name shop")
        .exits(2)
        .says("job/migrate in undone has been started since, and what it did is not undone")
        .says("job/migrate in undone will run again")
        .says("persistentvolumeclaim/data in undone has grown to 2Gi, and cannot shrink")
        .says("since v2 has become a stored version")
        .says("configmap/adopted in undone stays as it is");
    cluster.settle(ROLL_BACK).exits(0);
    assert_eq!([size(&cluster, "a"), size(&cluster, "adopted")], ["small", "taken"]);
    assert_eq!(cluster.get("pvc data")["spec"]["resources"]["requests"]["storage"], "2Gi");
    assert!(!cluster.get("pvc more").is_terminating());
    assert_eq!(cluster.get(&format!("crd widgets.{group}"))["status"]["storedVersions"], json!(["v1", "v2"]));
}

#[test]
fn only_takes_one_addon_back_and_leaves_the_others() {
    let cluster = Cluster::shared(SETTLE, "one-addon");
    let write = |addons: &[(&str, &str)]| {
        let mut entries = Vec::new();
        for (name, objects) in addons {
            cluster.write(&format!("{name}.yaml"), objects);
            entries.push(format!("{{name: {name}, namespace: one-addon, manifests: [{name}.yaml]}}"));
        }
        cluster.addons("one-addon", &entries.join(", "));
    };
    let sized = |name: &str, size: &str| config_map(name, &format!("size: {size}"));
    write(&[("a", &sized("a", "one")), ("b", &sized("b", "one"))]);
    cluster.settle("up -f one-addon.yaml").exits(0);
    write(&[
        ("a", &(sized("a", "two") + &failing_job("extra"))),
        ("b", &sized("b", "two")),
        ("c", &sized("c", "two")),
    ]);
    cluster.settle("up -f one-addon.yaml").exits(1);

    cluster.settle("rollback -f one-addon.yaml --only ab --yes").exits(2).says("has an addon ab");
    cluster.settle("rollback -f one-addon.yaml --only a --yes").exits(0);
    assert_eq!(["a", "b", "c"].map(|name| size(&cluster, name)), ["one", "two", "two"]);
    assert!(!cluster.has("job extra"));
    cluster.settle("rollback -f one-addon.yaml --yes").exits(0).says("to revision 1");
    assert_eq!(["a", "b"].map(|name| size(&cluster, name)), ["one", "one"]);
    assert!(!cluster.has("configmap c"));
}

#[test]
fn only_follows_an_addon_that_was_renamed_and_leaves_an_object_that_has_moved() {
    let cluster = Cluster::shared(SETTLE, "renamed-back");
    let up = |first: &str, size: &str, is_moved: bool| {
        let sized = |name: &str| config_map(name, &format!("size: {size}"));
        let [in_a, in_b] = if is_moved { ["".into(), sized("moving")] } else { [sized("moving"), "".into()] };
        cluster.write("a.yaml", sized("a") + &sized("a2") + &in_a);
        cluster.write("b.yaml", sized("b") + &in_b);
        let addon = |name: &str, file: &str| {
            format!("{{name: {name}, namespace: renamed-back, manifests: [{file}.yaml]}}")
        };
        cluster.addons("renamed-back", &[addon(first, "a"), addon("b", "b")].join(", "));
        cluster.settle("up -f renamed-back.yaml").exits(0);
    };
    let sizes = || ["a", "b", "moving"].map(|name| size(&cluster, name));
    let roll_back = |addon: &str| {
        cluster.settle(&format!("rollback -f renamed-back.yaml --to 1 --only {addon} --yes")).exits(0)
    };
    up("old", "one", false);
    up("new", "two", true);
    roll_back("b").says("configmap/moving in renamed-back stays as it is, since it has moved from old to b");
    assert_eq!(sizes(), ["two", "one", "two"]);
    roll_back("new");
    assert_eq!(sizes(), ["one", "one", "two"]);
}

#[test]
fn a_member_that_the_target_has_left_alone_gets_its_manifest_from_before() {
    let cluster = Cluster::shared(SETTLE, "left-alone");
    let sized = |name: &str, size: &str| config_map(name, &format!("size: {size}"));
    for input in [sized("a", "one") + &sized("b", "one"), sized("a", "two"), sized("b", "three")] {
        cluster.write("in.yaml", input);
        cluster.settle("apply -f in.yaml --name shop").exits(0);
    }
    cluster.settle(ROLL_BACK).exits(0).says("to revision 2");
    assert_eq!(["a", "b"].map(|name| size(&cluster, name)), ["two", "one"]);
}

#[test]
fn it_keeps_the_claims_that_a_stateful_set_would_delete() {
    let cluster = Cluster::shared(SETTLE, "retained");
    let database = |replicas: u8| {
        let policy = "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete, whenDeleted: Delete}";
        workload("StatefulSet", "db", &format!("replicas: {replicas}, {policy}"), "", "")
    };
    let disposable =
        object("v1", "Namespace", "retained-data, annotations: {kubesettle.dev/delete-data: 'true'}", "");
    for input in [String::new(), database(1), database(2) + &disposable] {
        cluster.write("in.yaml", config_map("a", "") + &input);
        cluster.settle(APPLY).exits(0);
    }
    cluster.settle(ROLL_BACK).exits(0).says("keeps 2 replicas, since scaling down would delete claims");
    cluster
        .settle(&format!("{ROLL_BACK} --to 1"))
        .exits(0)
        .says("its claims would go with it, and a rollback deletes no data");
    assert_eq!(cluster.get("statefulset db")["spec"]["replicas"], 2);
    assert!(!cluster.get("namespace retained-data").is_terminating());
    cluster.write("in.yaml", config_map("a", ""));
    cluster.settle(APPLY).exits(0).says("2 deleted");
}

#[test]
fn a_bundle_of_20_megabytes_that_does_not_compress_is_recorded_and_rolled_back() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let mut random = fastrand::Rng::with_seed(20);
    let mut noise = || (0..700_000).map(|_| random.alphanumeric()).collect::<String>();
    let contents: Vec<String> = (0..30).map(|_| noise()).collect();
    let large =
        |(index, text): (usize, &String)| config_map(&format!("large-{index}"), &format!("size: x{text}"));
    cluster.write("in.yaml", contents.iter().enumerate().map(large).collect::<String>());
    cluster.settle(APPLY).exits(0).says("recorded as revision 1");
    cluster.write("in.yaml", config_map("small", ""));
    cluster.settle(APPLY).exits(0).says("30 deleted");
    cluster.settle(&format!("{ROLL_BACK} -o json")).exits(0);
    assert!(!cluster.has("configmap small"));
    assert!(size(&cluster, "large-29")[1..] == contents[29]);
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn all_addons_of_the_corpus_are_recorded_and_rolled_back_as_one_set() {
    let cluster = Cluster::fresh(SETTLE, "{pools: [{name: node, count: 3}]}");
    let mut addons = Vec::new();
    for folder in corpus("addons").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        // Metrics Server has this APIService too.
        paths.retain(|path| !path.ends_with("usage") && !path.ends_with("prometheusAdapter-apiService.yaml"));
        if name == "kube-prometheus" {
            paths.retain(|path| !path.ends_with("prometheusAdapter-clusterRoleAggregatedMetricsReader.yaml"));
        }
        addons.push(json!({"name": name, "manifests": paths}));
    }
    assert_eq!(addons.len(), 16);
    let up = |addons: &[serde_json::Value], command: &str| -> Outcome {
        let spec = json!({"provider": {"existing": {}}, "ready": {"stableFor": 0}, "addons": addons});
        cluster.cluster_file("all", &spec.to_string());
        cluster.settle(&format!("{command} -f all.yaml --rehearse -o json"))
    };
    let workloads =
        || cluster.kubectl("get deployments,daemonsets,statefulsets,services,clusterroles -A -o name");
    let created = up(&addons, "up").exits(0).summary()["created"].int();
    assert!(created > 400, "{created}");
    let before = workloads();
    up(&addons, "plan --exit-code").exits(0);

    cluster.write("other.yaml", config_map("other", ""));
    let deleted = up(&[json!({"name": "other", "manifests": ["other.yaml"]})], "up --yes").exits(0).summary();
    assert!(deleted["deleted"].int() > 300, "{deleted}");
    cluster.settle("rollback -f all.yaml --yes").exits(0);
    assert_eq!(workloads(), before);
    assert!(!cluster.has("configmap other"));
    assert_eq!(outcomes(&cluster, "-f all.yaml"), ["1 ready", "2 ready", "3 ready"]);
    up(&addons, "plan --exit-code").exits(0);

    let rerun = cluster.settle("up -f all.yaml --rehearse").exits(0).says("no writes");
    assert!(rerun.stderr.lines().count() < 20, "{rerun}");
}
