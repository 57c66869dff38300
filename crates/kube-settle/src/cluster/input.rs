//! All that a cluster file names, read from where it is.

use settle_core::{
    Result,
    cluster_file::ClusterFile,
    event::Reporter,
    inventory::{Inventory, Set},
    plan::Addon,
};
use settle_io::tools::Toolbox;
use settle_kube::Client;
use settle_providers::Provider;
use settle_sources::{Addons, Loader, RenderContext};
use sha2::{Digest, Sha256};

use crate::{Converge, credentials::Credentials, deadline::Deadline};

pub(crate) struct ClusterSources<'a> {
    pub(super) addons: Addons<'a>,
    pub(super) credentials: Option<Credentials>,
    pub(super) set: Set,
    /// Whether the run is to take over releases that Helm has installed.
    adopt: bool,
    /// Of the spec and the addons.
    pub(crate) digest: String,
}

impl Converge {
    pub(crate) async fn read<'a>(
        &self,
        file: &'a ClusterFile,
        provider: &dyn Provider,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<ClusterSources<'a>> {
        let (tools, variables) =
            (Toolbox { cache: self.cache.clone(), mirror: self.mirror.clone() }, |name: &str| {
                self.variable(name)
            });
        let reader = Loader {
            base: self.folder(),
            tools: Some(&tools),
            config_maps: self.tenant.as_ref().map(|tenant| &tenant.config_maps),
            reporter,
        };
        let addons =
            deadline.bound("reading the addons", Addons::read(file, &self.only, reader, &variables)).await?;
        let credentials = Credentials::of(file, &self.only, self.folder(), &self.developer, provider)?;
        let mut digest = Sha256::new_with_prefix(file.document["spec"].to_string());
        addons.contents().for_each(|content| digest.update(content));
        Ok(ClusterSources {
            addons,
            credentials,
            set: self.set(file),
            adopt: self.adopt,
            digest: hex::encode(&digest.finalize()[..16]),
        })
    }
}

impl ClusterSources<'_> {
    /// The addons for the cluster that `client` reaches, or else for a new one. With them, the inventory that they
    /// depend on if any is a chart.
    pub(crate) async fn render(
        &self,
        provider: &mut dyn Provider,
        client: Option<&Client>,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<(Vec<Addon>, Option<Inventory>)> {
        let site = match client.filter(|_| self.addons.has_charts()) {
            Some(client) => {
                deadline
                    .bound_requests(client, async {
                        RenderContext::of(client, provider.access().await?, &self.set, self.adopt).await
                    })
                    .await?
            }
            None => RenderContext::without_cluster(provider.version().map(|version| version.to_string())),
        };
        let mut addons = deadline.bound("rendering the charts", self.addons.render(&site, reporter)).await?;
        addons.extend(self.credentials.as_ref().map(|credentials| credentials.addon(provider)));
        Ok((addons, self.addons.has_charts().then_some(site.inventory)))
    }
}
