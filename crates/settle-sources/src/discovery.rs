//! Finds the manifests, charts and kustomizations in a project's folder, for `settle init`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;
use settle_core::{Error, Json, Result, cluster_file, event::Reporter, yaml};

use crate::{
    file::{has_manifest_extension, read_file},
    kustomize,
};

/// Folders that are not searched, because they hold other people's code, build output or input for tests.
const SKIPPED_FOLDERS: [&str; 10] =
    ["build", "dist", "fixtures", "node_modules", "target", "test", "testdata", "tests", "vendor", "venv"];
/// The search gives up beyond this many folders, since it was then probably started above the project.
const MAX_FOLDERS: usize = 10_000;

/// The sources that a project holds. Every path is relative to the project's folder, which is itself the
/// empty path.
#[derive(Debug, Default)]
pub struct Found {
    pub charts: Vec<PathBuf>,
    pub kustomizations: Vec<Kustomization>,
    /// Manifests that belong to no chart or kustomization, grouped by their top-level folder. A folder that
    /// holds nothing but manifests is listed in place of its files.
    pub manifests: BTreeMap<PathBuf, Vec<PathBuf>>,
}

/// A kustomization that no other one builds on.
#[derive(Debug)]
pub struct Kustomization {
    pub folder: PathBuf,
    /// An earlier kustomization that builds on the same base, and so would make the same objects.
    pub same_base_as: Option<PathBuf>,
}

/// Searches the folder `root` and all below it.
pub fn find(root: &Path, reporter: &Reporter) -> Result<Found> {
    let mut charts = Vec::new();
    let mut inputs = InputsByKustomization::new();
    let mut plain_folders: Vec<(PathBuf, Vec<PathBuf>)> = Vec::new();
    let mut queue = BTreeSet::from([PathBuf::new()]);
    let mut visited = 0;
    while let Some(folder) = queue.pop_first() {
        visited += 1;
        if visited > MAX_FOLDERS {
            return Err(Error::input(format!("there are more than {MAX_FOLDERS} folders here"))
                .hint("run `settle init` in the folder of one project"));
        }
        let Listing { files, subfolders } = list(root, &folder);
        let has = |name: &str| files.contains(&folder.join(name));
        if has("Chart.yaml") {
            charts.push(folder);
            continue;
        }
        queue.extend(subfolders);
        if let Some(name) = kustomize::FILE_NAMES.into_iter().find(|name| has(name)) {
            let direct = inputs_of(root, &folder, name);
            inputs.insert(folder, direct);
        } else {
            plain_folders.push((folder, files));
        }
    }

    let mut manifests: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
    for (folder, mut files) in plain_folders {
        files.retain(|file| has_manifest_extension(file));
        let candidates = files.len();
        files.retain(|file| !is_input(file, &inputs) && is_manifest(&root.join(file), reporter));
        if files.is_empty() {
            continue;
        }
        // The project's own folder is never listed whole, since it is about to hold the cluster file too.
        let is_all_manifests = files.len() == candidates && !folder.as_os_str().is_empty();
        let top: PathBuf = folder.components().take(1).collect();
        let paths = if is_all_manifests { vec![folder] } else { files };
        manifests.entry(top).or_default().extend(paths);
    }
    Ok(Found { charts, kustomizations: top_kustomizations(&inputs), manifests })
}

/// For the folder of each kustomization, the files and folders that it names.
type InputsByKustomization = BTreeMap<PathBuf, BTreeSet<PathBuf>>;

/// Returns true if any kustomization names this file or folder.
fn is_input(path: &Path, inputs: &InputsByKustomization) -> bool {
    inputs.values().any(|direct| direct.contains(path))
}

/// Returns the kustomizations that no other one builds on.
fn top_kustomizations(inputs: &InputsByKustomization) -> Vec<Kustomization> {
    let mut found: Vec<Kustomization> = Vec::new();
    for folder in inputs.keys().filter(|folder| !is_input(folder, inputs)) {
        let bases = all_inputs(folder, inputs);
        let shares_a_base = |other: &&Kustomization| {
            other.same_base_as.is_none() && !all_inputs(&other.folder, inputs).is_disjoint(&bases)
        };
        let same_base_as = found.iter().find(shares_a_base).map(|other| other.folder.clone());
        found.push(Kustomization { folder: folder.clone(), same_base_as });
    }
    found
}

/// The entries of one folder, as paths relative to the project's folder.
struct Listing {
    files: Vec<PathBuf>,
    subfolders: Vec<PathBuf>,
}

/// Lists a folder, with its files sorted. Hidden entries, skipped folders and links to folders are left out.
fn list(root: &Path, folder: &Path) -> Listing {
    let mut files = Vec::new();
    let mut subfolders = Vec::new();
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
    Listing { files, subfolders }
}

/// Returns true if the file holds Kubernetes objects and nothing else. It warns of a file that looks like a
/// manifest but does not parse.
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

/// Returns the files and folders of the project that a kustomization names. Many of its fields can hold a
/// path, so every string in it is tried as one.
fn inputs_of(root: &Path, folder: &Path, file: &str) -> BTreeSet<PathBuf> {
    let source = read_file(&root.join(folder).join(file));
    let documents = source.and_then(|source| yaml::parse(&source.name, &source.bytes, 0)).unwrap_or_default();
    let mut values: Vec<&Value> = documents.iter().map(|document| &document.value).collect();
    let mut inputs = BTreeSet::new();
    while let Some(value) = values.pop() {
        values.extend(value.items().iter().chain(value.fields().map(|(_, field)| field)));
        if let Some(text) = value.as_str()
            && let Ok(real_path) = root.join(folder).join(text).canonicalize()
            && let Ok(real_root) = root.canonicalize()
            && let Ok(input) = real_path.strip_prefix(real_root)
            && input != folder
        {
            inputs.insert(input.to_owned());
        }
    }
    inputs
}

/// Returns every file and folder that a kustomization builds on, directly or through other kustomizations.
fn all_inputs<'a>(folder: &Path, kustomizations: &'a InputsByKustomization) -> BTreeSet<&'a PathBuf> {
    let mut queue: Vec<&PathBuf> = kustomizations.get(folder).into_iter().flatten().collect();
    let mut inputs = BTreeSet::new();
    while let Some(input) = queue.pop() {
        if inputs.insert(input) {
            queue.extend(kustomizations.get(input).into_iter().flatten());
        }
    }
    inputs
}
