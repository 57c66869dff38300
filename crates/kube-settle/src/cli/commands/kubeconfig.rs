//! `settle kubeconfig`.

use std::path::PathBuf;

use settle_core::{Json, Result, event::Reporter, yaml};

use crate::{
    api,
    cli::{args::Cli, environment, print},
    request::Converge,
};

/// Prints the cluster's kubeconfig, or with `merge` adds it to the user's own and makes it the current context.
pub(super) async fn run(cli: &Cli, request: &Converge, merge: bool, reporter: &Reporter) -> Result<()> {
    let target = merge.then(|| merge_target(cli)).transpose()?;
    let ours = api::cluster::kubeconfig(request, target.as_deref(), reporter).await?;
    match target {
        Some(path) => reporter.note(format!(
            "{} is now the current context of {}",
            ours["current-context"].text(),
            path.display()
        )),
        None => print::result(&yaml::to_text(&ours)?),
    }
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
