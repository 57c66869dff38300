//! `settle plan`.

use std::path::Path;

use settle_core::{
    Error, Result,
    cluster_file::ClusterFile,
    event::Reporter,
    plan::{Addon, Plan},
};

use super::{
    args::{Cli, Input, PlanFormat},
    print,
};
use crate::{apply::loose_addon, deadline::Deadline, sources};

pub(super) async fn run(
    cli: &Cli,
    input: &Input,
    offline: bool,
    format: PlanFormat,
    reporter: &Reporter,
) -> Result<()> {
    if !offline {
        return Err(Error::input("this version cannot compare a plan with a cluster")
            .hint("pass --offline to see the order"));
    }
    let addons =
        Deadline::after(cli.timeout).bound("reading the input", addons(cli, input, reporter)).await?;
    let plan = Plan::new(addons, |_| None, reporter)?;
    print::result(&match format {
        PlanFormat::Text => print::plan::text(&plan),
        PlanFormat::Json => print::plan::json(&plan),
        PlanFormat::Dot => print::plan::dot(&plan),
        PlanFormat::Mermaid => print::plan::mermaid(&plan),
    });
    Ok(())
}

async fn addons(cli: &Cli, input: &Input, reporter: &Reporter) -> Result<Vec<Addon>> {
    let sources = sources::read(&input.paths, Path::new(""), input.recursive).await?;
    if let Some(path) = sources::cluster_file(&sources) {
        let file = ClusterFile::parse(&sources[0].name, &sources[0].bytes)?;
        return sources::addons(&file, path.parent().unwrap_or(Path::new("")), reporter).await;
    }
    let default = cli.access().namespace().unwrap_or_else(|| "default".into());
    Ok(vec![loose_addon(sources::decode(sources, reporter)?, cli.namespace.as_deref(), &default)?])
}
