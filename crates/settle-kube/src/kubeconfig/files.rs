//! Reads kubeconfig files and merges them. The first file to have an entry, or a current context, wins.

use std::{
    env,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use serde_json::Value;
use settle_core::{
    Error, Json, Result,
    text::did_you_mean,
    yaml::{self, Document},
};

use super::entries::{Context, Target};

/// The most bytes that are read from one kubeconfig.
const MAX_SIZE: u64 = 64 << 20;
/// Lines are recorded for an entry's own fields.
const LINE_DEPTH: usize = 4;

/// The documents of all the kubeconfigs that count, each with the folder that its relative paths start from.
#[derive(Default)]
pub(super) struct Kubeconfigs {
    documents: Vec<(Document, PathBuf)>,
    /// The files that were looked for, for messages.
    searched: Vec<PathBuf>,
}

impl Kubeconfigs {
    /// Reads the file that was `named`, or else those of `KUBECONFIG`, or else `~/.kube/config`. Only a named one must exist.
    pub(super) fn read(named: Option<&Path>) -> Result<Self> {
        let mut all =
            Self { searched: named.map_or_else(default_paths, |path| vec![path.into()]), ..Self::default() };
        for path in &all.searched {
            let name = path.display().to_string();
            let bytes = match read_bounded(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => continue,
                read => {
                    read.map_err(|error| Error::input(format!("cannot read the kubeconfig {name}: {error}")))?
                }
            };
            let folder = std::path::absolute(path).ok().and_then(|path| Some(path.parent()?.to_owned()));
            for document in yaml::parse(&name, &bytes, LINE_DEPTH)? {
                check(&document)?;
                all.documents.push((document, folder.clone().unwrap_or_default()));
            }
        }
        Ok(all)
    }

    pub(super) fn current_context(&self) -> Option<&str> {
        let mut names = self.documents.iter().map(|(document, _)| document.value["current-context"].text());
        names.find(|name| !name.is_empty())
    }

    /// Returns true if no file has a context or names one.
    pub(super) fn is_blank(&self) -> bool {
        self.current_context().is_none() && self.names("context").next().is_none()
    }

    /// Returns the error for a run that has no context to use.
    pub(super) fn no_context(&self) -> Error {
        if !self.documents.is_empty() {
            return Error::input("the kubeconfig has no current context").hint("pass --context");
        }
        let searched: Vec<String> = self.searched.iter().map(|path| path.display().to_string()).collect();
        Error::input(format!("cannot use the kubeconfig: there is none in {}", searched.join(" or ")))
            .hint("choose one with --kubeconfig or KUBECONFIG, or start a local cluster with `settle up`")
    }

    /// Returns the context with this name, with its cluster and its user. As in kubectl, either of those may be missing.
    pub(super) fn target(&self, name: &str) -> Result<Target> {
        let Some((context, _)) = self.entry::<Context>("context", name)? else {
            return Err(Error::input(format!("the kubeconfig has no context `{name}`"))
                .maybe_hint(did_you_mean(name, self.names("context"))));
        };
        let mut target = Target { name: name.into(), context, ..Target::default() };
        if let Some((cluster, folder)) = self.entry("cluster", &target.context.cluster)? {
            target.cluster = cluster;
            target.cluster.resolve_paths(folder);
        }
        if let Some((user, folder)) = self.entry("user", &target.context.user)? {
            target.user = user;
            target.user.resolve_paths(folder);
        }
        Ok(target)
    }

    fn names(&self, kind: &str) -> impl Iterator<Item = &str> {
        let list = format!("{kind}s");
        let entries = self.documents.iter().flat_map(move |(document, _)| document.value[&list].items());
        entries.map(|entry| entry["name"].text())
    }

    /// Returns the `context`, `cluster` or `user` with this name, and the folder of its file.
    fn entry<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<Option<(T, &Path)>> {
        for (document, folder) in &self.documents {
            let entries = document.value[format!("{kind}s")].items();
            let Some(index) = entries.iter().position(|entry| entry["name"].text() == name) else { continue };
            if !matches!(entries[index][kind], Value::Object(_) | Value::Null) {
                return Err(Error::input(format!("the kubeconfig's {kind} `{name}` is not a mapping"))
                    .at(&document.lines.locate(&format!("/{kind}s/{index}/{kind}"))));
            }
            let entry =
                serde_path_to_error::deserialize(without_blanks(&entries[index][kind])).map_err(|error| {
                    // Serde's own message would quote the value, which may be a token.
                    Error::input(format!(
                        "the kubeconfig's {kind} `{name}` has a wrong value for `{}`",
                        error.path()
                    ))
                    .at(&document.lines.locate(&format!("/{kind}s/{index}/{kind}/{}", error.path())))
                    .hint("text that looks like a number or a boolean needs quotes")
                })?;
            return Ok(Some((entry, folder)));
        }
        Ok(None)
    }
}

/// Returns the fields of a cluster, a user or a context without those that Go takes for unset: null and empty text.
pub(super) fn without_blanks(entry: &Value) -> Value {
    let fields = entry.fields().filter(|(_, value)| !value.is_null() && *value != "");
    let cleaned = fields.map(|(key, value)| {
        (key.clone(), if value.is_object() { without_blanks(value) } else { value.clone() })
    });
    Value::Object(cleaned.collect())
}

fn default_paths() -> Vec<PathBuf> {
    let variable = env::var_os("KUBECONFIG").unwrap_or_default();
    if variable.is_empty() {
        return env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect();
    }
    env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty()).collect()
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_SIZE {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_SIZE >> 20)));
    }
    Ok(bytes)
}

/// Refuses a document that is something else, or whose names YAML has not read as text.
fn check(Document { value, lines, .. }: &Document) -> Result<()> {
    let is_list = |key: &&str| value[key].is_array() || value[key].is_null();
    let lists = ["clusters", "users", "contexts"];
    if !value.is_object() || !matches!(value["kind"].text(), "" | "Config") || !lists.iter().all(is_list) {
        return Err(Error::input("this is not a kubeconfig").at(&lines.locate("")));
    }
    let names = lists
        .iter()
        .flat_map(|list| (0..value[list].items().len()).map(move |index| format!("/{list}/{index}/name")));
    for pointer in names.chain(["/current-context".into()]) {
        if value.pointer(&pointer).is_some_and(|name| !name.is_string() && !name.is_null()) {
            return Err(Error::input("a name in a kubeconfig must be text")
                .at(&lines.locate(&pointer))
                .hint("put the value in quotes"));
        }
    }
    Ok(())
}
