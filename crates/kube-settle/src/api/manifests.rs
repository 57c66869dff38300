//! Manifests that are named with `-f` and `-k`, and not by a cluster file.

use std::path::{Path, PathBuf};

use settle_core::{
    Error, Result,
    event::Reporter,
    plan::Addon,
    selector,
    text::{DNS_LABEL_RULE, is_dns_label},
};
use settle_engine::Deadline;
use settle_io::tools::Toolbox;
use settle_kube::{Client, KubeconfigOptions};
use settle_sources::{Decoded, Loader, ManifestFile, Shared};

use crate::request::{Apply, Converge, StrayFlags, Wait};

/// Makes the request for a cluster file that was given in place of manifests. Only the command line can, because only it
/// knows where clusters keep their state.
pub(crate) type ClusterRequestFor<'a> = &'a (dyn Fn(&Path) -> Result<Converge> + Sync);

/// The fields that [`Apply`] and [`Wait`] have in common: which manifests to read, and which cluster they are for.
pub(super) struct Manifests<'a> {
    paths: &'a [PathBuf],
    recursive: bool,
    kustomizations: &'a [PathBuf],
    namespace: Option<&'a str>,
    pub(super) tools: Option<Toolbox>,
    pub(super) kubeconfig: KubeconfigOptions,
    pub(super) stray_flags: &'a StrayFlags,
}

impl<'a> From<&'a Apply> for Manifests<'a> {
    fn from(request: &'a Apply) -> Self {
        Self {
            paths: &request.paths,
            recursive: request.recursive,
            stray_flags: &request.stray_flags,
            kustomizations: &request.kustomizations,
            namespace: request.namespace.as_deref().filter(|namespace| !namespace.is_empty()),
            tools: request.cache.clone().map(|cache| Toolbox::new(cache, request.mirror.clone())),
            kubeconfig: KubeconfigOptions {
                kubeconfig: request.kubeconfig.clone(),
                context: request.context.clone(),
                overrides: request.overrides.clone(),
            },
        }
    }
}

impl<'a> From<&'a Wait> for Manifests<'a> {
    fn from(request: &'a Wait) -> Self {
        Self {
            paths: &request.paths,
            recursive: request.recursive,
            stray_flags: &request.stray_flags,
            kustomizations: &request.kustomizations,
            namespace: request.namespace.as_deref().filter(|namespace| !namespace.is_empty()),
            tools: request.cache.clone().map(|cache| Toolbox::new(cache, request.mirror.clone())),
            kubeconfig: KubeconfigOptions {
                kubeconfig: request.kubeconfig.clone(),
                context: request.context.clone(),
                overrides: request.overrides.clone(),
            },
        }
    }
}

impl Manifests<'_> {
    pub(super) async fn read(&self, deadline: Deadline, reporter: &Reporter) -> Result<Vec<ManifestFile>> {
        let shared = Shared::new(self.tools.clone());
        let loader = Loader::here(&shared, reporter);
        deadline.bound("reading the input", loader.all(self.paths, self.recursive, self.kustomizations)).await
    }

    pub(super) async fn connect(&self, deadline: Deadline, reporter: &Reporter) -> Result<Client> {
        self.stray_flags.check(reporter)?;
        deadline.bound("getting credentials", Client::connect(&self.kubeconfig, reporter)).await
    }

    /// Returns the value of `--namespace`, or else the namespace of the kubeconfig's context.
    pub(super) fn default_namespace(&self, client: Option<&Client>) -> Result<String> {
        let namespace = match (self.namespace, client) {
            (Some(flag), _) => flag.into(),
            (None, Some(client)) => client.namespace().into(),
            (None, None) => self.kubeconfig.namespace().unwrap_or_else(|| "default".into()),
        };
        if !is_dns_label(&namespace) {
            return Err(Error::input(format!("`{namespace}` cannot be a namespace")).hint(DNS_LABEL_RULE));
        }
        Ok(namespace)
    }

    /// Returns objects as one addon without a name, placed in namespaces as kubectl would place them.
    pub(super) fn addon(
        &self,
        Decoded { objects, empty_files, decrypted }: Decoded,
        client: Option<&Client>,
    ) -> Result<Addon> {
        Ok(Addon {
            namespace: self.default_namespace(client)?,
            enforce_namespace: self.namespace.is_some(),
            objects,
            empty_files,
            decrypted,
            ..Addon::default()
        })
    }
}

/// Decodes the manifests of `request`, and keeps the objects that its `-l` selects.
pub(super) fn decode_selected(
    request: &Apply,
    sources: Vec<ManifestFile>,
    reporter: &Reporter,
) -> Result<Decoded> {
    let mut decoded = settle_sources::decode(sources, reporter)?;
    let Some(text) = &request.selector else { return Ok(decoded) };
    if request.name.is_some() {
        return Err(Error::input("-l cannot be combined with --name")
            .hint("a set is applied whole, since what -l leaves out would count as having left it"));
    }
    let labels = selector::parse(text)?;
    decoded.objects.retain(|object| selector::matches(&labels, &object.body["metadata"]["labels"]));
    if decoded.objects.is_empty() {
        return Err(Error::input(format!("no object in the input matches {text}")));
    }
    Ok(decoded)
}
