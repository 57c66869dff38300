//! A chart on this machine with its values, which can be rendered as often as needed without a download.

use std::{path::PathBuf, sync::OnceLock};

use serde_json::json;
use settle_core::{
    Error, Object, Result,
    chart::{HookPhase, ReleaseId},
    cluster_file::{ClusterFile, Helm},
    event::Reporter,
    kinds, manifest,
    sops::marks,
    yaml::Variables,
};
use sha2::{Digest, Sha256};

use super::{
    fetch,
    files::{self, ChartFiles},
    program::Program,
    values::{ValueArguments, Values},
};
use crate::{loader::Loader, scratch::Scratch};

/// Says which chart to install as which release.
#[derive(Debug, Clone)]
pub struct ChartSpec {
    /// The name of the addon. Without a cluster file, it is that of the release.
    pub addon: String,
    pub release: ReleaseId,
    pub helm: Helm,
    /// Further values, each in the syntax of Helm's `--set`.
    pub settings: Vec<String>,
}

/// The `exclude`, `patches` and `ignoreFields` of the addon at this position in a cluster file, if there is one.
#[derive(Clone, Copy)]
pub(crate) struct Edits<'a>(pub(crate) Option<(&'a ClusterFile, usize)>);

pub(crate) struct Chart<'a> {
    pub(super) spec: ChartSpec,
    edits: Edits<'a>,
    pub(super) program: Program,
    /// The chart's folder or archive.
    pub(super) path: PathBuf,
    files: OnceLock<Result<ChartFiles>>,
    pub(super) values: Values,
    /// The arguments that give `helm` those values.
    pub(super) value_arguments: ValueArguments,
    /// A digest of the chart's files, its values, the release's name and the namespace.
    pub(crate) digest: String,
    /// The temporary folder with any pulled archive. It is deleted with the chart.
    _scratch: Scratch,
}

impl<'a> Chart<'a> {
    pub(super) fn post_hooks(&self) -> HookPhase {
        if self.spec.helm.early_post_hooks { HookPhase::EarlyPost } else { HookPhase::Post }
    }

    /// Fetches the chart unless its `folder` is known, reads its values and computes its digest.
    pub(crate) async fn prepare(
        spec: ChartSpec,
        folder: Option<PathBuf>,
        edits: Edits<'a>,
        variables: Option<Variables<'_>>,
        loader: Loader<'_>,
    ) -> Result<Self> {
        let ReleaseId { namespace, name } = &spec.release;
        spec.release.check_name()?;
        let program = Program::new(loader.tools(), loader.reporter);
        let scratch = Scratch::new()?;
        let path = match folder {
            Some(folder) => folder,
            None => fetch::chart(&spec.helm, loader, &scratch).await?,
        };
        let values = Values::read(&spec.helm, &spec.settings, loader, variables).await?;
        let value_arguments = values.arguments()?;

        let mut digest = Sha256::new_with_prefix(json!([name, namespace, values.layers]).to_string());
        for setting in &values.settings {
            digest.update(json!([setting.key, setting.value]).to_string());
        }
        files::hash(&path, &mut digest)?;
        let digest = hex::encode(&digest.finalize()[..8]);
        Ok(Self {
            spec,
            edits,
            program,
            path,
            files: OnceLock::new(),
            values,
            value_arguments,
            digest,
            _scratch: scratch,
        })
    }

    pub(crate) fn release(&self) -> &ReleaseId {
        &self.spec.release
    }

    pub(super) fn files(&self) -> Result<&ChartFiles> {
        self.files.get_or_init(|| ChartFiles::read(&self.path)).as_ref().map_err(Error::clone)
    }

    /// Returns a digest of all that the user has said about the chart's objects.
    pub(super) fn inputs(&self) -> String {
        let edits = self.edits.0.map(|(file, index)| &file.document["spec"]["addons"][index]);
        let edits = ["exclude", "patches", "ignoreFields"].map(|field| edits.map(|addon| &addon[field]));
        hex::encode(&Sha256::digest(json!([self.digest, self.spec.helm.skip_crds, edits]).to_string())[..16])
    }

    /// Edits all of the chart's objects, and checks that they are fit to apply.
    pub(super) fn edit(&self, objects: &mut Vec<Object>, reporter: &Reporter) -> Result<()> {
        match self.edits.0 {
            Some((file, index)) => file.edit(index, objects, reporter)?,
            None => objects.iter().try_for_each(manifest::check)?,
        }
        self.mark_decrypted(objects);
        Ok(())
    }

    /// Does the same for only some of its objects.
    pub(super) fn edit_some(&self, objects: &mut Vec<Object>) -> Result<()> {
        match self.edits.0 {
            Some((file, index)) => file.edit_some(index, objects)?,
            None => objects.iter().try_for_each(manifest::check)?,
        }
        self.mark_decrypted(objects);
        Ok(())
    }

    /// A CRD takes no values as a rule, and has every common word in it.
    fn mark_decrypted(&self, objects: &mut [Object]) {
        for object in objects.iter_mut().filter(|object| object.id.kind.pair() != kinds::CRD) {
            marks::mark(&mut object.body, &self.values.decrypted);
        }
    }

    /// Gives an error the line on which the cluster file names the chart, unless it already has a location.
    pub(super) fn locate(&self, error: Error) -> Error {
        match self.edits.0 {
            Some((file, index)) if error.location.is_none() => {
                error.at(&file.locate(&format!("/spec/addons/{index}/helm")))
            }
            _ => error,
        }
    }
}
