//! Recognises a cluster file, and parses it.

use serde_json::Value;

use super::{
    check,
    file::ClusterFile,
    spec::{GROUP, Resource},
};
use crate::{
    Error, Json, Result,
    verdict::Rules,
    yaml::{self, Options, Variables},
};

/// A larger file is taken for manifests without being parsed.
const MAX_SIZE: usize = 1 << 20;

/// Returns true if a file is meant as a cluster file, whether or not it is a valid one.
pub fn is_cluster_file(bytes: &[u8]) -> bool {
    if bytes.len() >= MAX_SIZE {
        return false;
    }
    // The variables are not known yet, so each counts as empty.
    let documents = yaml::parse_with(
        "",
        bytes,
        Options { variables: Some(&|_| Some(String::new())), ..Options::default() },
    );
    matches!(documents.as_deref(), Ok([only]) if is_cluster(&only.value))
}

/// Returns true if a document has the kind and API group of a cluster file.
pub fn is_cluster(document: &Value) -> bool {
    document["kind"] == "Cluster" && document["apiVersion"].text().split('/').next() == Some(GROUP)
}

impl ClusterFile {
    /// Parses and checks a cluster file. `file` is its name for messages.
    pub fn parse(file: &str, bytes: &[u8], variables: Option<Variables<'_>>) -> Result<Self> {
        let mut documents = yaml::parse_with(
            file,
            bytes,
            Options { line_depth: usize::MAX, variables, ..Options::default() },
        )?
        .into_iter();
        let mut document = documents.next().ok_or_else(|| Error::input(format!("{file} is empty")))?;
        check::header(&document)?;
        if let Some(extra) = documents.next() {
            return Err(Error::input("a cluster file holds one document")
                .at(&extra.lines.locate(""))
                .hint("list other manifests under `spec.addons`"));
        }
        drop_empty_sections(&mut document.value);
        let resource: Resource = yaml::deserialize(&document)?;
        let Resource { metadata, spec, .. } = resource;
        let rules = Rules::compile(&spec.ready.rules, &document.lines, "/spec/ready/rules")?;
        let cluster = Self {
            name: metadata.name,
            stable_for: spec.ready.stable_for,
            min_uptime: spec.ready.min_uptime,
            checks: spec.ready.compile_checks(&document.lines)?,
            spec,
            rules,
            document: document.value,
            variables: Vec::new(),
            lines: document.lines,
        };
        check::spec(&cluster)?;
        Ok(cluster)
    }
}

/// Removes the sections that are null, so that `addons:` with every entry commented out means no addons.
fn drop_empty_sections(document: &mut Value) {
    for section in ["/spec", ""] {
        if let Some(fields) = document.pointer_mut(section).and_then(Value::as_object_mut) {
            let known = ["spec", "provider", "pools", "provision", "addons", "ready"];
            fields.retain(|key, value| !(value.is_null() && known.contains(&key.as_str())));
        }
    }
}
