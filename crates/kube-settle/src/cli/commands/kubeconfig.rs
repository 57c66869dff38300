//! `settle kubeconfig`.

use std::path::PathBuf;

use serde_json::{Value, json};
use settle_core::{Error, Json, Result, event::Reporter, yaml};
use settle_io::files;

use crate::{
    api,
    cli::{
        args::Cli,
        environment,
        print::{self, to_yaml},
    },
    request::Converge,
};

/// Prints the cluster's kubeconfig, or with `merge` adds it to the user's own and makes it the current context.
pub(super) async fn run(cli: &Cli, request: &Converge, merge: bool, reporter: &Reporter) -> Result<()> {
    let ours = api::cluster::kubeconfig(request, reporter).await?;
    if !merge {
        print::result(&to_yaml(&ours)?);
        return Ok(());
    }
    let path = merge_target(cli)?;
    let name = path.display().to_string();
    let mut theirs = parse(&name, &files::read_if_present(&path)?.unwrap_or_default())?;
    merge_into(&mut theirs, &ours).map_err(|why| Error::input(format!("cannot merge into {name}: {why}")))?;
    files::create_private_dir(path.parent().unwrap_or(&path))?;
    files::write_private(&path, to_yaml(&theirs)?)?;
    reporter.note(format!("{} is now the current context of {name}", ours["current-context"].text()));
    Ok(())
}

/// Returns the file to merge into. If that is a link, it returns the link's target, so that the link is not replaced.
fn merge_target(cli: &Cli) -> Result<PathBuf> {
    let path = match &cli.kubeconfig {
        Some(path) => path.clone(),
        None => environment::default_kubeconfig()?,
    };
    Ok(path.canonicalize().or_else(|_| std::path::absolute(&path)).unwrap_or(path))
}

/// Parses a kubeconfig. An empty file is one without entries.
fn parse(name: &str, bytes: &[u8]) -> Result<Value> {
    let mut documents = yaml::parse(name, bytes, 0)?;
    let config = documents
        .pop()
        .map_or_else(|| json!({"apiVersion": "v1", "kind": "Config"}), |document| document.value);
    let has_other_kind = config["kind"].as_str().is_some_and(|kind| kind != "Config");
    if !documents.is_empty() || !config.is_object() || has_other_kind {
        return Err(Error::input(format!("{name} is not a kubeconfig")));
    }
    Ok(config)
}

/// Adds our entries to the user's kubeconfig. An entry that is there already is replaced only if Settle named it.
fn merge_into(theirs: &mut Value, ours: &Value) -> Result<(), String> {
    for section in ["clusters", "users", "contexts"] {
        if theirs[section].is_null() {
            theirs[section] = json!([]);
        }
        let entries = theirs[section].as_array_mut().ok_or(format!("`{section}` is not a list"))?;
        for entry in ours[section].items() {
            let name = entry["name"].text();
            match entries.iter_mut().find(|other| other["name"] == name) {
                None => entries.push(entry.clone()),
                Some(other) if other == entry || name.starts_with("settle-") => other.clone_from(entry),
                Some(_) => return Err(format!("it has a different `{name}` under `{section}`")),
            }
        }
    }
    theirs["current-context"] = ours["current-context"].clone();
    Ok(())
}
