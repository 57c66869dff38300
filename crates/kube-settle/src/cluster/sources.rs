//! Everything that a cluster file's addons name, read once and rendered as often as needed.

use settle_core::{Bundle, Result, cluster_file::ClusterFile, event::Reporter};
use settle_io::tools::Toolbox;
use settle_providers::Provider;
use settle_sources::{Addons, Loader, RenderContext};
use sha2::{Digest, Sha256};

use super::{
    credentials::CredentialsAddon,
    file::{folder_of, variable},
};
use crate::request::Converge;

/// The addons of a cluster file, as read from their files, URLs and charts.
pub(crate) struct ClusterSources<'a> {
    file: &'a ClusterFile,
    addons: Addons<'a>,
    pub(super) credentials: Option<CredentialsAddon>,
    /// A digest of the spec and of all that was read. When it changes, the cluster has a new generation.
    pub(super) digest: String,
}

impl<'a> ClusterSources<'a> {
    pub(super) async fn read(
        request: &Converge,
        file: &'a ClusterFile,
        provider: &dyn Provider,
        reporter: &Reporter,
    ) -> Result<Self> {
        let tools = Toolbox { cache: request.cache.clone(), mirror: request.mirror.clone() };
        let loader = Loader {
            base: folder_of(request),
            tools: Some(&tools),
            config_maps: request.resource.as_ref().map(|resource| &resource.config_maps),
            reporter,
        };
        let addons = Addons::read(file, &request.only, loader, &|name: &str| variable(request, name)).await?;
        let credentials = CredentialsAddon::read(request, file, provider)?;

        let mut digest = Sha256::new_with_prefix(file.document["spec"].to_string());
        for content in addons.contents() {
            digest.update(content);
        }
        Ok(Self { file, addons, credentials, digest: hex::encode(&digest.finalize()[..16]) })
    }

    pub(super) fn has_charts(&self) -> bool {
        self.addons.has_charts()
    }

    pub(super) async fn render(
        &self,
        context: RenderContext,
        provider: &dyn Provider,
        reporter: &Reporter,
    ) -> Result<Bundle> {
        let mut addons = self.addons.render(&context, reporter).await?;
        if let Some(credentials) = &self.credentials {
            addons.push(credentials.render(provider));
        }
        let rendered =
            self.file.spec.addons.iter().filter(|spec| addons.iter().any(|addon| addon.name == spec.name));
        let namespaces = rendered.filter_map(|spec| spec.namespace.clone()).collect();
        Ok(Bundle { addons, other_addons: None, namespaces, rendered_for: context.into_inventory() })
    }
}
