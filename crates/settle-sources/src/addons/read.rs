//! Reads one addon from its source. This needs no cluster.

use std::path::Path;

use futures::future::try_join_all;
use settle_core::{
    Json, Object, Result, cluster_file::Short, manifest::Reader, sops::marks, yaml::Variables,
};

use super::entry::Entry;
use crate::{
    helm::{Chart, ChartSpec},
    loader::Loader,
    manifest_file::{Decoded, ManifestFile, decode_with},
};

/// What reading an addon gives: its final objects, or a chart that is still to be rendered.
pub(super) enum Contents<'a> {
    Objects(Decoded),
    Chart(Box<Chart<'a>>),
}

/// Reads an addon. The `variables` are filled in only if it sets `substitute`.
pub(super) async fn addon<'a>(
    entry: Entry<'a>,
    loader: Loader<'_>,
    variables: Variables<'_>,
) -> Result<Contents<'a>> {
    let spec = entry.spec();
    let variables = spec.substitute.then_some(variables);
    if let Some((helm, release)) = spec.helm.as_ref().zip(spec.release()) {
        let spec = ChartSpec { addon: spec.name.clone(), release, helm: helm.clone(), settings: Vec::new() };
        let chart = Chart::prepare(spec, entry.edits(), variables, loader)
            .await
            .map_err(|error| entry.error_at("helm", error))?;
        return Ok(Contents::Chart(Box::new(chart)));
    }

    let files = manifest_files(entry, loader).await?;
    let mut objects = Vec::new();
    for (position, body) in spec.inline.iter().enumerate() {
        objects.push(Object::new(body.clone().into(), entry.locate(&format!("inline/{position}"))));
    }
    let mut decoded = Decoded::default();
    let is_only_inline = files.is_empty() && !objects.is_empty();
    if !is_only_inline {
        let reader = Reader { variables, ..Reader::new(loader.budget, loader.reporter) };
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

/// Reads what the addon's `manifests`, `configMap` and `kustomize` name.
async fn manifest_files(entry: Entry<'_>, loader: Loader<'_>) -> Result<Vec<ManifestFile>> {
    let spec = entry.spec();
    let reads = spec.manifests.iter().enumerate().map(|(position, Short(manifest))| async move {
        let read = loader.read(Path::new(&manifest.place), manifest.sha256.as_deref(), false).await;
        read.map_err(|error| entry.error_at(&format!("manifests/{position}"), error))
    });
    let mut files: Vec<ManifestFile> = try_join_all(reads).await?.into_iter().flatten().collect();
    if let Some(name) = &spec.config_map
        && let Some(keys) = loader.config_maps.and_then(|config_maps| config_maps.get(name))
    {
        files.extend_from_slice(keys);
    }
    if let Some(path) = &spec.kustomize {
        let built =
            loader.kustomize(Path::new(path)).await.map_err(|error| entry.error_at("kustomize", error))?;
        files.push(built);
    }
    Ok(files)
}
