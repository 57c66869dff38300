//! `settle init`, which writes a first cluster file for what a folder holds.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde_json::Value;
use settle_core::{
    Error, Result,
    cluster_file::API_VERSION,
    event::Reporter,
    text::{DNS_LABEL_RULE, count, is_dns_label, shell_word},
};
use settle_sources::{discovery, discovery::Found};

use crate::cli::environment;

/// The commented-out examples that stand under `addons` if the folder holds nothing to install.
const NO_ADDONS: &str = "    # - name: app
    #   manifests: [k8s/]
    # - name: database
    #   helm: {chart: charts/database}
    # - name: monitoring
    #   kustomize: monitoring/
";

pub(super) fn run(file: &Path, name: Option<&str>, reporter: &Reporter) -> Result<()> {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let folder = folder
        .canonicalize()
        .map_err(|error| Error::input(format!("cannot read {}: {error}", folder.display())))?;
    let name = match name {
        Some(name) if is_dns_label(name) => name.to_owned(),
        Some(name) => return Err(Error::input(format!("`{name}` is not a valid name")).hint(DNS_LABEL_RULE)),
        None => {
            // Two files with one name mean one cluster, and many projects have a folder called `deploy`.
            let clusters = environment::home()?.join("clusters");
            first_free(&name_for(&folder).unwrap_or_else(|| "dev".into()), |name| {
                clusters.join(name).exists()
            })
        }
    };
    let addons = addons(&discovery::find(&folder, reporter)?, &name);
    let text = cluster_file(&name, &if addons.is_empty() { NO_ADDONS.into() } else { addons.concat() });
    let written = File::create_new(file).and_then(|mut new| new.write_all(text.as_bytes()));
    written.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => {
            Error::input(format!("{} exists already", file.display())).hint("name another file with -f")
        }
        _ => Error::failed(format!("cannot write {}: {error}", file.display())),
    })?;
    let path = file.to_string_lossy();
    let flag = if path == "settle.yaml" { String::new() } else { format!(" -f {}", shell_word(&path)) };
    reporter.note(format!(
        "wrote {path} with {}; `settle up{flag}` starts the cluster",
        count(addons.len(), "addon")
    ));
    Ok(())
}

fn cluster_file(name: &str, addons: &str) -> String {
    format!(
        "\
# `settle up` makes this cluster and waits until all of it is ready. `settle down` deletes it.
apiVersion: {API_VERSION}
kind: Cluster
metadata:
  name: {name}
spec:
  provider:
    local:
      # Containers really run where this machine allows it. Elsewhere the nodes are simulated.
      nodes: auto
      # Reach a Service's nodePort at 127.0.0.1:8080:
      # ports: [{{host: 8080, node: 30080}}]
      # Use an image from `docker save` without a registry:
      # images: [app.tar]
  # There is one node, unless you ask for more:
  # pools: [{{name: workers, count: 3}}]
  # Settle works out the order of the addons from what is in them.
  addons:
{addons}",
        name = scalar(name)
    )
}

/// Returns the YAML text of each entry under `addons`.
fn addons(found: &Found, cluster: &str) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    let mut addon = |place: &Path, body: String| {
        let preferred = name_for(place).unwrap_or_else(|| cluster.into());
        let name = first_free(&preferred, |name| names.iter().any(|taken| taken == name));
        names.push(name.clone());
        format!("    - name: {}\n{body}", scalar(&name))
    };
    let mut addons = Vec::new();
    for (top, paths) in &found.manifests {
        let list: String = paths.iter().map(|manifest| format!("        - {}\n", path(manifest))).collect();
        addons.push(addon(top, format!("      manifests:\n{list}")));
    }
    for chart in &found.charts {
        addons.push(addon(chart, format!("      helm:\n        chart: {}\n", path(chart))));
    }
    for kustomization in &found.kustomizations {
        let mut body = format!("      kustomize: {}\n", path(&kustomization.folder));
        if let Some(same_base_as) = &kustomization.same_base_as {
            body += &format!("      enabled: false # It has the same base as {}.\n", path(same_base_as));
        }
        addons.push(addon(&kustomization.folder, body));
    }
    addons
}

/// Returns `preferred` if it is free, and otherwise adds the first number that makes it so.
fn first_free(preferred: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut candidates =
        [preferred.to_owned()].into_iter().chain((2..).map(|number| format!("{preferred:.55}-{number}")));
    candidates.find(|name| !is_taken(name)).unwrap_or_default()
}

/// Turns the last part of a path into a DNS label. It returns `None` if that part has no ASCII letters or digits.
fn name_for(place: &Path) -> Option<String> {
    let last = place.file_name()?.to_string_lossy().to_ascii_lowercase();
    let words: Vec<&str> =
        last.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    Some(format!("{:.63}", words.join("-")).trim_end_matches('-').to_owned())
        .filter(|name| is_dns_label(name))
}

/// Returns a path as YAML. It starts with `./`, so that a chart's folder is not taken for a name in a repository.
fn path(relative: &Path) -> String {
    scalar(&PathBuf::from(".").join(relative).to_string_lossy())
}

/// Returns text as a YAML scalar. It is quoted if YAML could read it as anything but that string, and each `${` in it is
/// escaped so that it is not taken for a variable.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_lowercase()) || text.starts_with("./");
    let is_plain = is_plain
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "./_-".contains(c))
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&text);
    if is_plain { text.into() } else { Value::from(text.replace("${", "$${")).to_string() }
}
