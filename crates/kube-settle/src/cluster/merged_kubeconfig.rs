//! Adds a cluster to the user's own kubeconfig, and takes out again what was added once the cluster is down.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use settle_core::{Error, Json, Result, event::Reporter, yaml};
use settle_io::files;
use settle_providers::ClusterDir;

/// The file in the cluster's folder that says what was added where.
const FILE: &str = "merged.json";
const FORMAT: u64 = 1;
const SECTIONS: [&str; 3] = ["clusters", "users", "contexts"];

/// The merges of one cluster.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Merges {
    kubeconfigs: Vec<Merge>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Merge {
    path: PathBuf,
    /// The section and the name of each entry that was added.
    entries: Vec<(String, String)>,
    /// The cluster's address. If its entry has another by now, it has been replaced by that of another cluster.
    server: String,
    /// The current context before the merge.
    earlier_context: String,
}

impl Merges {
    pub(super) fn load(dir: &ClusterDir) -> Result<Self> {
        Ok(dir.read_versioned(FILE, FORMAT)?.unwrap_or_default())
    }

    /// Adds the entries of `ours` to the kubeconfig at `path`, and makes its context the current one. An entry that is there
    /// already is replaced only if Settle has named it.
    pub(super) fn add(mut self, ours: &Value, path: &Path, dir: &ClusterDir) -> Result<()> {
        let mut theirs = read(path)?;
        let earlier = self.kubeconfigs.extract_if(.., |merge| merge.path == path).last();
        let mut merge = earlier.unwrap_or_else(|| Merge {
            path: path.into(),
            entries: Vec::new(),
            server: String::new(),
            earlier_context: theirs["current-context"].text().into(),
        });
        merge.server = ours["clusters"][0]["cluster"]["server"].text().into();
        let refuse = |why: String| Error::input(format!("cannot merge into {}: {why}", path.display()));
        for section in SECTIONS {
            if theirs[section].is_null() {
                theirs[section] = json!([]);
            }
            let entries =
                theirs[section].as_array_mut().ok_or_else(|| refuse(format!("`{section}` is not a list")))?;
            let entry = &ours[section][0];
            let name = entry["name"].text();
            match entries.iter_mut().find(|other| other["name"] == name) {
                None => entries.push(entry.clone()),
                Some(other) if other == entry => continue,
                Some(other) if name.starts_with("settle-") => other.clone_from(entry),
                Some(_) => return Err(refuse(format!("it has a different `{name}` under `{section}`"))),
            }
            merge.entries.retain(|(other, _)| other != section);
            merge.entries.push((section.into(), name.into()));
        }
        theirs["current-context"] = ours["current-context"].clone();
        self.kubeconfigs.push(merge);
        dir.write(FILE, format!("{:#}\n", json!({"format": FORMAT, "kubeconfigs": self.kubeconfigs})))?;
        write(path, &theirs)
    }

    /// Removes what was added. The cluster is gone by now, so a failure is only a warning.
    pub(super) fn undo(self, reporter: &Reporter) {
        for merge in self.kubeconfigs {
            match merge.undo() {
                Ok(true) => reporter.note(format!("removed the cluster from {}", merge.path.display())),
                Ok(false) => {}
                Err(error) => {
                    reporter.warn(format!("the cluster stays in {}: {error}", merge.path.display()))
                }
            }
        }
    }
}

impl Merge {
    /// Returns true if it has changed the file.
    fn undo(&self) -> Result<bool> {
        let before = read(&self.path)?;
        let was_added = |section: &str, entry: &Value| {
            self.entries.contains(&(section.into(), entry["name"].text().into()))
        };
        let is_replaced =
            |entry: &Value| was_added("clusters", entry) && entry["cluster"]["server"] != self.server;
        if before["clusters"].items().iter().any(is_replaced) {
            return Ok(false);
        }
        let mut after = before.clone();
        // Contexts go first, since a context of the user's own may still need the cluster or the user.
        for (section, field) in [("contexts", ""), ("clusters", "cluster"), ("users", "user")] {
            let contexts = after["contexts"].items().to_vec();
            let is_used =
                |entry: &Value| contexts.iter().any(|context| context["context"][field] == entry["name"]);
            if let Some(entries) = after.get_mut(section).and_then(Value::as_array_mut) {
                entries.retain(|entry| !was_added(section, entry) || is_used(entry));
            }
        }
        if after == before {
            return Ok(false);
        }
        if was_added("contexts", &json!({"name": before["current-context"]})) {
            let is_earlier = |context: &Value| context["name"] == self.earlier_context;
            let still_exists = after["contexts"].items().iter().any(is_earlier);
            after["current-context"] = if still_exists { self.earlier_context.as_str() } else { "" }.into();
        }
        write(&self.path, &after).map(|()| true)
    }
}

/// Parses a kubeconfig. A missing or empty file is one without entries.
fn read(path: &Path) -> Result<Value> {
    let name = path.display().to_string();
    let mut documents = yaml::parse(&name, &files::read_if_present(path)?.unwrap_or_default(), 0)?;
    let config = documents
        .pop()
        .map_or_else(|| json!({"apiVersion": "v1", "kind": "Config"}), |document| document.value);
    let has_other_kind = config["kind"].as_str().is_some_and(|kind| kind != "Config");
    if !documents.is_empty() || !config.is_object() || has_other_kind {
        return Err(Error::input(format!("{name} is not a kubeconfig")));
    }
    Ok(config)
}

fn write(path: &Path, kubeconfig: &Value) -> Result<()> {
    let text = yaml::to_text(kubeconfig)?;
    files::create_private_dir(path.parent().unwrap_or(path))?;
    files::write_private(path, text)
}
