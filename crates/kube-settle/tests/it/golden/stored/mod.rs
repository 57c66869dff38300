//! Opens what the first release stored, with today's program.
//!
//! Each folder of `fixtures` holds some input, and what a program built from commit cf5dde9 stored for it, unless
//! its module names a later one. Each module says which commands were run. Values that belong to one machine or one run were then replaced by
//! placeholders such as `@boot@`. An `objects.json` is the output of `kubectl get --show-managed-fields`, without
//! what the API server and the controllers had added. Its digest keys and passwords have never protected anything.
//!
//! Never make a fixture anew or edit its input, since the stored digests are those of the input. A new format gets a
//! new fixture beside the old one.

mod addons;
mod charts;
mod history;
mod journal;
mod local;
mod real_nodes;
mod records;
mod repository;
mod set;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use settle_testbed::{Cluster, Outcome, Running, Sandbox, eventually};

/// One folder of `fixtures`, and the values of its placeholders.
struct Fixture {
    folder: PathBuf,
    values: BTreeMap<String, String>,
}

impl Fixture {
    /// `@folder@` stands for the sandbox, and `@boot@` for this boot of the machine.
    fn new(name: &str, sandbox: &Sandbox) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/golden/stored/fixtures").join(name);
        let mut fixture = Self { folder, values: BTreeMap::new() };
        fixture.set("folder", sandbox.path("").canonicalize().unwrap().display());
        fixture.set("boot", fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim());
        fixture
    }

    fn set(&mut self, placeholder: &str, value: impl ToString) {
        self.values.insert(format!("@{placeholder}@"), value.to_string());
    }

    fn text(&self, file: &str) -> String {
        let mut text = fs::read_to_string(self.folder.join(file)).unwrap();
        for (placeholder, value) in &self.values {
            text = text.replace(placeholder, value);
        }
        text
    }

    fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.text(file)).unwrap()
    }

    /// Copies files into `folder` of the sandbox, with their placeholders filled in.
    fn copy(&self, files: &[&str], sandbox: &Sandbox, folder: &str) {
        for file in files {
            sandbox.write(&format!("{folder}/{file}"), self.text(file));
        }
    }

    /// Starts an idle process for each of these recorded ones, and fills in `@<name>.pid@` and `@<name>.started@`.
    fn start_stand_ins(&mut self, names: &[&str]) -> Vec<Running> {
        let mut stand_ins = Vec::new();
        for name in names {
            let stand_in = Running::start(Command::new("sleep").arg("600"));
            let stat = fs::read_to_string(format!("/proc/{}/stat", stand_in.id())).unwrap();
            // The start time is the twentieth field after the program's name: see proc_pid_stat(5).
            let after_name = stat.rsplit_once(')').unwrap().1;
            self.set(&format!("{name}.started"), after_name.split_whitespace().nth(19).unwrap());
            self.set(&format!("{name}.pid"), stand_in.id());
            stand_ins.push(stand_in);
        }
        stand_ins
    }

    /// Creates the objects of `objects.json`, and waits until their Deployments have rolled out.
    fn load_objects(&self, cluster: &Cluster) {
        let objects = self.json("objects.json");
        cluster
            .write("objects.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        cluster.kubectl("config set-context --current --namespace default");
        cluster.kubectl("create -f objects.json");
        for object in objects.as_array().unwrap() {
            // Creating an object makes kubectl the owner of its fields, so the recorded owners are put back.
            let owners = json!({"metadata": {"managedFields": object["metadata"]["managedFields"]}});
            cluster.write("object.json", object.to_string());
            cluster.write("owners.json", owners.to_string());
            cluster.kubectl("patch -f object.json --type merge --patch-file owners.json");
            if object["kind"] == "Deployment" {
                cluster.kubectl("rollout status -f object.json --timeout 2m");
            }
        }
    }
}

/// The loaded objects as they are now, without what may change though no object is written.
fn loaded_objects(cluster: &Cluster) -> Value {
    let mut objects = cluster.get("-f objects.json")["items"].take();
    for object in objects.as_array_mut().unwrap() {
        object["status"].take();
        object["metadata"]["resourceVersion"].take();
        // An inventory names the version of Settle that last wrote it.
        object["metadata"]["annotations"]["applyset.kubernetes.io/tooling"].take();
    }
    objects
}

/// What a run with `-o json` has written or deleted, in order, such as `created Job/migrate`.
fn writes(outcome: &Outcome) -> Vec<String> {
    let describe = |event: &Value| {
        let word = |field: &str| event[field].as_str().unwrap();
        format!("{} {}/{}", word("action"), word("kind"), word("name"))
    };
    let events = outcome.events();
    let writes = events.iter().filter(|event| event["event"] == "object" && event["action"] != "unchanged");
    writes.map(describe).collect()
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Checks that every field of `old` has the same value in `now`, which may have gained others.
#[track_caller]
fn assert_keeps(now: &Value, old: &Value) {
    for (field, value) in old.as_object().unwrap() {
        assert_eq!(now[field], *value, "the field `{field}` has changed");
    }
}

fn until_all_have_ended(stand_ins: &mut [Running]) {
    for stand_in in stand_ins {
        eventually("a recorded process has ended", || (!stand_in.is_running()).then_some(()));
    }
}
