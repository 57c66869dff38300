//! Reads one addon from its source. This needs no cluster.

use settle_core::{Json, Object, Result, chart::ReleaseId, manifest::Reader, sops::marks, yaml::Variables};

use super::locate::Located;
use crate::{
    helm::{Chart, ChartSpec},
    loader::Loader,
    manifest_file::{Decoded, decode_with},
};

/// What reading an addon gives: its final objects, or a chart that is still to be rendered.
pub(super) enum Contents<'a> {
    Objects(Decoded),
    Chart(Box<Chart<'a>>),
}

/// Reads an addon. The `variables` are filled in only if it sets `substitute`.
pub(super) async fn addon<'a>(
    located: &Located<'a>,
    loader: Loader<'_>,
    variables: Variables<'_>,
) -> Result<Contents<'a>> {
    let entry = located.entry;
    let spec = entry.spec();
    let variables = spec.substitute.then_some(variables);
    if let Some((helm, folder)) = located.chart() {
        let namespace = spec.namespace.as_deref().unwrap_or("default").into();
        let release = spec.release().unwrap_or(ReleaseId { namespace, name: spec.name.clone() });
        let spec = ChartSpec { addon: spec.name.clone(), release, helm, settings: Vec::new() };
        let chart = Chart::prepare(spec, folder, entry.edits(), variables, loader).await;
        let chart = chart.map_err(|error| located.explain(entry.error_at("helm", error)))?;
        return Ok(Contents::Chart(Box::new(chart)));
    }

    let files = located.manifest_files(loader).await?;
    let mut objects = Vec::new();
    for (position, body) in spec.inline.iter().enumerate() {
        objects.push(Object::new(body.clone().into(), entry.locate(&format!("inline/{position}"))));
    }
    let mut decoded = Decoded::default();
    let is_only_inline = files.is_empty() && !objects.is_empty();
    if !is_only_inline {
        let reader = Reader { variables, ..Reader::new(&loader.shared.budget, loader.reporter) };
        decoded = decode_with(reader, files).map_err(|error| entry.error_at("manifests", error))?;
        objects.append(&mut decoded.objects);
    }
    entry.edit(&mut objects, loader.reporter)?;
    // A patch may have moved a decrypted value.
    for object in
        objects.iter_mut().filter(|object| object.body.annotation(marks::DECRYPTED_ANNOTATION).is_some())
    {
        marks::mark(&mut object.body, &decoded.decrypted);
    }
    Ok(Contents::Objects(Decoded { objects, ..decoded }))
}
