//! `settle kubeconfig`.

use std::path::Path;

use serde_json::{Value, json};
use settle_core::{Error, Json, Result, event::Reporter, yaml};
use settle_io::files;

use super::{
    args::Cli,
    environment,
    print::{self, to_yaml},
};

pub(super) async fn run(cli: &Cli, file: &Path, merge: bool, reporter: &Reporter) -> Result<()> {
    let request = environment::converge(cli, file)?;
    let file = request.read_file()?;
    let ours = request
        .deadline(&file)
        .bound("fetching the kubeconfig", request.provider(&file, reporter)?.access())
        .await?
        .extract()?;
    if !merge {
        print::result(&to_yaml(&ours)?);
        return Ok(());
    }
    // Write through a link, rather than replace it.
    let path = environment::own_kubeconfig(cli)?;
    let path = path.canonicalize().or_else(|_| std::path::absolute(&path)).unwrap_or(path);
    let name = path.display().to_string();
    let mut documents = yaml::parse(&name, &files::read_if_present(&path)?.unwrap_or_default(), 0)?;
    let mut theirs =
        documents.pop().map_or_else(|| json!({"apiVersion": "v1", "kind": "Config"}), |d| d.value);
    if !documents.is_empty()
        || !theirs.is_object()
        || theirs["kind"].as_str().is_some_and(|kind| kind != "Config")
    {
        return Err(Error::input(format!("{name} is not a kubeconfig")));
    }
    add(&ours, &mut theirs).map_err(|why| Error::input(format!("cannot merge into {name}: {why}")))?;
    files::create_private_dir(path.parent().unwrap_or(&path))?;
    files::write_private(&path, to_yaml(&theirs)?)?;
    reporter.note(format!("{} is now the current context of {name}", ours["current-context"].text()));
    Ok(())
}

/// Only entries that Settle named are ever replaced.
fn add(ours: &Value, theirs: &mut Value) -> Result<(), String> {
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
