//! Finds the manifests, charts and kustomizations in a project's folder, for `settle init`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;
use settle_core::{Error, Json, Result, cluster_file, event::Reporter, yaml};

use crate::{EXTENSIONS, read_file};

const KUSTOMIZATION_FILES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// These hold other people's code, what a build has made, or input for tests.
const SKIPPED_FOLDERS: [&str; 10] =
    ["build", "dist", "fixtures", "node_modules", "target", "test", "testdata", "tests", "vendor", "venv"];
const MAX_FOLDERS: usize = 10_000;

/// Every path is relative to the project's folder, which itself is the empty path.
#[derive(Debug, Default)]
pub struct Found {
    pub charts: Vec<PathBuf>,
    pub kustomizations: Vec<Kustomization>,
    /// Files, or folders that hold nothing but manifests, by the top folder that they are in.
    pub manifests: BTreeMap<PathBuf, Vec<PathBuf>>,
}

/// A kustomization that no other one builds on.
#[derive(Debug)]
pub struct Kustomization {
    pub folder: PathBuf,
    /// An earlier one that builds on the same base, and so makes the same objects.
    pub rival: Option<PathBuf>,
}

pub fn find(root: &Path, reporter: &Reporter) -> Result<Found> {
    let mut found = Found::default();
    let mut kustomizations: BTreeMap<PathBuf, BTreeSet<PathBuf>> = BTreeMap::new();
    let mut plain_folders: Vec<(PathBuf, Vec<PathBuf>)> = Vec::new();
    let (mut queue, mut visited) = (BTreeSet::from([PathBuf::new()]), 0);
    while let Some(folder) = queue.pop_first() {
        visited += 1;
        if visited > MAX_FOLDERS {
            return Err(Error::input(format!("there are more than {MAX_FOLDERS} folders here"))
                .hint("run `settle init` in the folder of one project"));
        }
        let (files, subfolders) = list(root, &folder);
        let has = |name: &&str| files.contains(&folder.join(name));
        if has(&"Chart.yaml") {
            found.charts.push(folder);
            continue;
        }
        queue.extend(subfolders);
        if let Some(name) = KUSTOMIZATION_FILES.into_iter().find(has) {
            let inputs = inputs_of(root, &folder, name);
            kustomizations.insert(folder, inputs);
        } else {
            plain_folders.push((folder, files));
        }
    }

    let is_input = |path: &Path| kustomizations.values().flatten().any(|input| path == input);
    for (folder, files) in plain_folders {
        let candidates: Vec<PathBuf> =
            files.into_iter().filter(|file| has_manifest_extension(file)).collect();
        let is_loose = |file: &&PathBuf| !is_input(file) && is_manifest(&root.join(file), reporter);
        let manifests: Vec<PathBuf> = candidates.iter().filter(is_loose).cloned().collect();
        let top: PathBuf = folder.components().take(1).collect();
        // The project's own folder is about to hold the cluster file too.
        let is_all_manifests = manifests.len() == candidates.len() && !folder.as_os_str().is_empty();
        if !manifests.is_empty() {
            found.manifests.entry(top).or_default().extend(if is_all_manifests {
                vec![folder]
            } else {
                manifests
            });
        }
    }
    for folder in kustomizations.keys().filter(|folder| !is_input(folder)) {
        let bases = all_inputs(folder, &kustomizations);
        let shares_a_base = |other: &&Kustomization| {
            other.rival.is_none() && !all_inputs(&other.folder, &kustomizations).is_disjoint(&bases)
        };
        let rival = found.kustomizations.iter().find(shares_a_base).map(|other| other.folder.clone());
        found.kustomizations.push(Kustomization { folder: folder.clone(), rival });
    }
    Ok(found)
}

/// The files and the subfolders of a folder, in order. Links to folders are not followed.
fn list(root: &Path, folder: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let (mut files, mut subfolders) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(root.join(folder)).into_iter().flatten().flatten() {
        // A cluster file is text, and cannot name a path that is not.
        let Some(name) = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.')) else {
            continue;
        };
        if entry.path().is_file() {
            files.push(folder.join(name));
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir())
            && !SKIPPED_FOLDERS.contains(&name.as_str())
        {
            subfolders.push(folder.join(name));
        }
    }
    files.sort();
    (files, subfolders)
}

fn has_manifest_extension(file: &Path) -> bool {
    file.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known))
}

/// Whether the file holds Kubernetes objects and nothing else. One that seems meant to, and cannot be read, is named.
fn is_manifest(path: &Path, reporter: &Reporter) -> bool {
    let Ok(source) = read_file(path) else { return false };
    let is_object = |document: &Value| {
        let has_a_name = document["metadata"].is_object() || document["items"].is_array();
        let is_tool_setting =
            cluster_file::is_cluster(document) || document["apiVersion"].text().starts_with("skaffold/");
        document["apiVersion"].is_string() && document["kind"].is_string() && has_a_name && !is_tool_setting
    };
    match yaml::parse(&source.name, &source.bytes, 0) {
        Ok(documents) => !documents.is_empty() && documents.iter().all(|document| is_object(&document.value)),
        Err(error) => {
            if String::from_utf8_lossy(&source.bytes).contains("apiVersion") {
                reporter.warn(format!("leaving out a file that cannot be read: {error}"));
            }
            false
        }
    }
}

/// The files and folders that a kustomization names. Any text in it may be a path, so all are taken for one.
fn inputs_of(root: &Path, folder: &Path, file: &str) -> BTreeSet<PathBuf> {
    let source = read_file(&root.join(folder).join(file));
    let documents = source.and_then(|source| yaml::parse(&source.name, &source.bytes, 0)).unwrap_or_default();
    let mut values: Vec<&Value> = documents.iter().map(|document| &document.value).collect();
    let mut inputs = BTreeSet::new();
    while let Some(value) = values.pop() {
        values.extend(value.items().iter().chain(value.fields().map(|(_, field)| field)));
        let real_path = value.as_str().and_then(|text| root.join(folder).join(text).canonicalize().ok());
        let within_root = real_path
            .zip(root.canonicalize().ok())
            .and_then(|(path, root)| path.strip_prefix(root).ok().map(Path::to_owned));
        inputs.extend(within_root.filter(|input| input != folder));
    }
    inputs
}

/// What a kustomization builds on, directly or through others.
fn all_inputs<'a>(
    folder: &Path,
    kustomizations: &'a BTreeMap<PathBuf, BTreeSet<PathBuf>>,
) -> BTreeSet<&'a PathBuf> {
    let mut queue: Vec<&PathBuf> = kustomizations.get(folder).into_iter().flatten().collect();
    let mut inputs = BTreeSet::new();
    while let Some(input) = queue.pop() {
        if inputs.insert(input) {
            queue.extend(kustomizations.get(input).into_iter().flatten());
        }
    }
    inputs
}
