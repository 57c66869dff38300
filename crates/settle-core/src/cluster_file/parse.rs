//! Recognises a cluster file, and parses it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    check,
    confinement::forbidden,
    file::ClusterFile,
    overlay::{self, ENVIRONMENTS},
    spec::{GROUP, Resource},
    variables::{OuterVariables, OwnVariables},
};
use crate::{
    Error, Json, Result,
    verdict::Rules,
    yaml::{self, Document, Options, Variables},
};

/// A larger file is taken for manifests without being parsed.
const MAX_SIZE: usize = 1 << 20;

/// Returns true if a file is a cluster file, whether or not its spec is valid. One that is meant as a cluster file and has the
/// wrong `kind` or `apiVersion` is an error, since it is no manifest either.
pub fn is_cluster_file(file: &str, bytes: &[u8]) -> Result<bool> {
    if bytes.len() >= MAX_SIZE {
        return Ok(false);
    }
    // The variables are not known yet, so each counts as empty.
    let documents = yaml::parse_with(
        file,
        bytes,
        Options { line_depth: 2, variables: Some(&|_| Some(String::new())), ..Options::default() },
    );
    match documents.as_deref() {
        Ok([only]) if is_cluster(&only.value) => check::header(only).map(|()| true),
        _ => Ok(false),
    }
}

/// Returns true if a document has the kind and API group of a cluster file. The kind may be in the wrong case.
pub fn is_cluster(document: &Value) -> bool {
    document["kind"].text().eq_ignore_ascii_case("Cluster")
        && document["apiVersion"].text().split('/').next() == Some(GROUP)
}

/// Returns the names of a cluster file's environments. It needs no variable to be set.
pub fn environments_of(file: &str, bytes: &[u8]) -> Result<Vec<String>> {
    let document = read(file, bytes, Some(&|_| None))?;
    Ok(overlay::names(&document).into_iter().map(Into::into).collect())
}

impl ClusterFile {
    /// Parses and checks a Cluster resource, which has no variables and no environments. `name` is for messages.
    pub fn parse_resource(name: &str, bytes: &[u8]) -> Result<Self> {
        let document = read(name, bytes, None)?;
        if let Some(field) =
            ["environments", "variables"].iter().find(|field| !document.value["spec"][field].is_null())
        {
            return Err(forbidden(&format!("`{field}`"), "write one resource for each cluster"));
        }
        Self::from_document(document, OwnVariables::default(), None)
    }

    /// Parses and checks a cluster file, for one of its environments if it has any. `file` is its name for messages.
    pub fn parse(
        file: &str,
        bytes: &[u8],
        outer: OuterVariables<'_>,
        environment: Option<&str>,
    ) -> Result<Self> {
        let mut own = OwnVariables::default();
        let read_with = |own: &OwnVariables| read(file, bytes, Some(&|name| own.look_up(name, outer)));
        let mut document = read_with(&own)?;
        overlay::check_choice(&document, environment)?;

        // An environment's variables may refer to the file's, and everything else may refer to both.
        let chosen = environment.map(|name| format!("{ENVIRONMENTS}/{name}"));
        for section in
            ["/spec"].into_iter().chain(chosen.as_deref()).map(|parent| format!("{parent}/variables"))
        {
            if document.value.pointer(&section).is_some() {
                own.add(&document, &section)?;
                document = read_with(&own)?;
            }
        }
        own.check(outer.given)?;
        refuse_unset(&mut document, environment)?;

        let Some(name) = environment else { return Self::from_document(document, own, None) };
        let environments = yaml::deserialize::<Resource>(&document)?.spec.environments;
        overlay::check_addons(&document)?;
        overlay::apply(&mut document, name);
        let mut cluster = Self::from_document(document, own, environment)?;
        if let Some(chosen) = environments.and_then(|mut all| all.remove(name)?) {
            chosen.give_values(&mut cluster.spec.addons);
        }
        Ok(cluster)
    }

    fn from_document(
        mut document: Document,
        own_variables: OwnVariables,
        environment: Option<&str>,
    ) -> Result<Self> {
        let resource: Resource = yaml::deserialize(&document)?;
        let Resource { metadata, spec, .. } = resource;
        if let Some(spec) = document.value.get_mut("spec").and_then(Value::as_object_mut) {
            spec.retain(|field, _| field != "environments" && field != "variables");
        }
        let rules = Rules::compile(&spec.ready.rules, &document.lines, "/spec/ready/rules")?;
        let cluster = Self {
            name: metadata.name,
            environment: environment.map(Into::into),
            stable_for: spec.ready.stable_for,
            min_uptime: spec.ready.min_uptime,
            checks: spec.ready.compile_checks(&document.lines)?,
            spec,
            rules,
            document: document.value,
            variables: Vec::new(),
            variable_names: BTreeSet::new(),
            own_variables,
            lines: document.lines,
        };
        check::spec(&cluster)?;
        Ok(cluster)
    }
}

/// Returns the file's one document. A variable that is not set is no error yet.
fn read(file: &str, bytes: &[u8], variables: Option<Variables<'_>>) -> Result<Document> {
    let options = Options { line_depth: usize::MAX, variables, allows_unset: true, ..Options::default() };
    let mut documents = yaml::parse_with(file, bytes, options)?.into_iter();
    let mut document = documents.next().ok_or_else(|| Error::input(format!("{file} is empty")))?;
    check::header(&document)?;
    if let Some(extra) = documents.next() {
        return Err(Error::input("a cluster file holds one document")
            .at(&extra.lines.locate(""))
            .hint("list other manifests under `spec.addons`"));
    }
    drop_empty_sections(&mut document.value);
    Ok(document)
}

/// Fails if a variable that matters to this `environment` is not set. Another environment that lacks one is dropped, since it
/// cannot be checked. The sections that define variables are checked elsewhere.
fn refuse_unset(document: &mut Document, environment: Option<&str>) -> Result<()> {
    for (pointer, error) in &document.unset {
        match pointer.split('/').collect::<Vec<_>>()[..] {
            ["", "spec", "variables", _] | ["", "spec", "environments", _, "variables", _] => {}
            ["", "spec", "environments", other, _, ..] if Some(other) != environment => {
                document.value.pointer_mut(&format!("{ENVIRONMENTS}/{other}")).map(Value::take);
            }
            _ => return Err(error.clone()),
        }
    }
    Ok(())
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
