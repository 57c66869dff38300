//! Reads the `crds` folders of a chart and its subcharts, which are not part of what Helm renders for a release.

use std::path::Path;

use settle_core::{Object, Result, event::Reporter, manifest::Reader, yaml::Budget};

use super::{
    apis::Apis,
    chart::Chart,
    command::Call,
    files::{ChartFiles, within_own_chart},
};
use crate::file::has_manifest_extension;

fn is_crd_file(name: &str) -> bool {
    within_own_chart(name).starts_with("crds/") && has_manifest_extension(Path::new(name))
}

/// Returns the names of the files that Helm would install, which depends on the subcharts that the values enable.
pub(super) async fn enabled(chart: &Chart<'_>, apis: &Apis) -> Result<Vec<String>> {
    if chart.spec.helm.skip_crds {
        return Ok(Vec::new());
    }
    let files = &chart.files()?.0;
    let mut names: Vec<String> = files.keys().filter(|name| is_crd_file(name)).cloned().collect();
    if names.is_empty() {
        return Ok(names);
    }
    // Helm is asked about a copy that has no templates, and in which each of these files holds only its own name.
    let label = |name: &str| format!("# CRDs of {name:?}\n");
    let others = files
        .iter()
        .filter(|(name, _)| !is_crd_file(name) && !within_own_chart(name).starts_with("templates/"));
    let mut copy = ChartFiles(others.map(|(name, contents)| (name.clone(), contents.clone())).collect());
    copy.0.extend(names.iter().map(|name| (name.clone(), label(name).into())));
    let folder = copy.write()?;
    let output = Call { path: folder.path(), ..Call::of(chart) }.template(apis).await?;
    names.retain(|name| output.contains(label(name).trim_end()));
    Ok(names)
}

/// Decodes these files.
pub(super) fn read(chart: &Chart<'_>, names: &[String]) -> Result<Vec<Object>> {
    let (budget, silent) = (Budget::default(), Reporter::silent());
    let reader = Reader { is_rendered: true, ..Reader::new(&budget, &silent) };
    let mut objects = Vec::new();
    for name in names {
        let contents = chart.files()?.0.get(name).map_or(&[][..], Vec::as_slice);
        let location = format!("{}/{name}", chart.spec.addon);
        objects.extend(reader.read(&location, contents)?);
    }
    Ok(objects)
}
