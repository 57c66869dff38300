//! The sixteen addons of the corpus in one cluster, applied again without a change.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;
use settle_core::{Object, event::Reporter, kinds, manifest};
use settle_testbed::{corpus, rounds};

use crate::{cost::Cost, has_third_party_data, input::to_yaml, meter::Meter};

/// The first three would have the API server call pods, which simulated nodes do not run. The Jobs delete themselves.
const LEFT_OUT: [&str; 4] =
    ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "APIService", "Job"];

/// Returns the files in a folder and below it, apart from the examples of usage.
fn files(path: &Path) -> BTreeSet<PathBuf> {
    match path.read_dir() {
        Ok(_) if path.ends_with("usage") => BTreeSet::new(),
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => [path.into()].into(),
    }
}

/// Returns the name and the objects of each addon. An object that several have goes to the first.
fn addons() -> Vec<(String, Vec<Value>)> {
    let folders: BTreeSet<PathBuf> =
        corpus("addons").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let mut seen = HashSet::new();
    let read = |folder: PathBuf| {
        let decode =
            |file: PathBuf| manifest::decode("", &fs::read(file).unwrap(), &Reporter::silent()).unwrap();
        let is_wanted =
            |object: &Object| !LEFT_OUT.contains(&&*object.id.kind.kind) && seen.insert(object.id.clone());
        let objects = files(&folder).into_iter().flat_map(decode).filter(is_wanted).map(|object| object.body);
        (folder.file_name().unwrap().display().to_string(), objects.collect())
    };
    folders.into_iter().map(read).collect()
}

/// Writes each addon as a chart, without its CRDs. The one template includes a plain file, since manifests may have `{{` in them.
fn write_charts(meter: &Meter, addons: &[(String, Vec<Value>)]) {
    for (name, objects) in addons {
        let objects: Vec<Value> = objects.iter().filter(|object| !is_crd(object)).cloned().collect();
        meter.write(
            &format!("charts/{name}/Chart.yaml"),
            format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"),
        );
        meter.write(&format!("charts/{name}/templates/all.yaml"), r#"{{ .Files.Get "objects.yaml" }}"#);
        meter.write(&format!("charts/{name}/objects.yaml"), to_yaml(&objects));
    }
}

fn is_crd(object: &Value) -> bool {
    object["kind"] == kinds::CRD.1
}

pub(crate) fn unchanged() {
    if !has_third_party_data() {
        return;
    }
    let addons = addons();
    let objects: Vec<Value> = addons.iter().flat_map(|(_, objects)| objects.clone()).collect();
    let crds: Vec<Value> = objects.iter().filter(|object| is_crd(object)).cloned().collect();
    println!("{} addons, {} objects, {} CRDs", addons.len(), objects.len(), crds.len());
    let repeat = |name: &str, meter: &Meter, script: &str| {
        let costs: Vec<Cost> = (0..rounds(3)).map(|_| meter.measure(script)).collect();
        println!("{name:8} {}", Cost::median(&costs));
    };

    {
        let meter = Meter::new("{}");
        meter.write("all.yaml", to_yaml(&objects));
        let settle = "settle apply -f all.yaml --name bench --prune --no-wait";
        meter.measure(settle);
        repeat("Settle", &meter, settle);
        let lists: HashSet<String> =
            meter.admin.resources(&objects).iter().map(|resource| resource.path("", "")).collect();
        repeat("Floor", &meter, &meter.curl(lists.into_iter().map(|path| (path, String::new()))));
        let kubectl = "kubectl apply --server-side --force-conflicts -f all.yaml";
        meter.measure(kubectl);
        repeat("Kubectl", &meter, kubectl);
    }
    let meter = Meter::new("{}");
    // Helm never upgrades CRDs, and some of these would not fit into its record of a release.
    meter.put(&to_yaml(&crds));
    write_charts(&meter, &addons);
    let helm =
        r#"for chart in charts/*; do helm upgrade --install --force-conflicts "${chart#*/}" "$chart"; done"#;
    meter.measure(helm);
    repeat("Helm", &meter, helm);
}
