//! Everything that a cluster file's addons name, read once and rendered as often as needed.

use settle_core::{
    Bundle, Result, cluster_file::ClusterFile, credentials::Settings, event::Reporter, lock,
    saved_plan::ClusterFilePlan,
};
use settle_kube::Client;
use settle_providers::Provider;
use settle_sources::{Addons, Loader, RenderContext, Unpinned};
use sha2::{Digest, Sha256};

use super::{
    credentials::CredentialsAddon,
    file::{Variables, folder_of},
    lock_file,
};
use crate::request::Converge;

/// The addons of a cluster file.
pub(crate) struct ClusterSources<'a> {
    input: Input<'a>,
    /// A digest of the spec and of all that was read. When it changes, the cluster has a new generation.
    pub(super) digest: String,
}

enum Input<'a> {
    /// They have been read from their files, URLs and charts.
    Read { file: &'a ClusterFile, addons: Addons<'a>, credentials: Option<Box<CredentialsAddon>> },
    /// They were rendered when a plan was saved.
    Saved { bundle: &'a Bundle, injector: Option<&'a Settings> },
}

impl<'a> ClusterSources<'a> {
    pub(super) async fn read(
        request: &Converge,
        file: &'a ClusterFile,
        provider: &dyn Provider,
        reporter: &Reporter,
    ) -> Result<Self> {
        let lock = lock_file::read(request)?;
        let unpinned = if request.locked { Unpinned::Refused } else { Unpinned::Tolerated };
        let shared =
            lock_file::shared(request, lock_file::toolbox(request, lock.as_ref()), lock, unpinned, reporter);
        let tenant = request.resource.as_ref().map(|resource| &resource.tenant);
        let loader = Loader {
            base: folder_of(request),
            shared: &shared,
            tenant,
            decrypts: tenant.is_none(),
            reporter,
        };
        let variables = Variables::new(request, reporter);
        let look_up = |name: &str| variables.look_up(name, &file.own_variables);
        let addons = Addons::read(file, &request.only, loader, &look_up).await?;
        if tenant.is_some() {
            // The operator would otherwise keep every commit that it has ever seen.
            shared.remotes.store.delete_unused();
        } else if request.only.is_empty() {
            variables.warn_of_unused(file);
            let user = lock::user_name(&lock_file::file_name(request), file.environment.as_deref());
            shared.remotes.pins.check_for_leftovers(&user)?;
        }
        let credentials = CredentialsAddon::read(request, file, provider)?.map(Box::new);

        let mut digest = Sha256::new_with_prefix(file.document["spec"].to_string());
        for content in addons.contents() {
            digest.update(content);
        }
        Ok(Self {
            input: Input::Read { file, addons, credentials },
            digest: hex::encode(&digest.finalize()[..16]),
        })
    }

    pub(super) fn saved(bundle: &'a Bundle, plan: &'a ClusterFilePlan) -> Self {
        Self {
            input: Input::Saved { bundle, injector: plan.injector.as_ref() },
            digest: plan.input_digest.clone(),
        }
    }

    /// Returns true if there are charts to render.
    pub(crate) fn has_charts(&self) -> bool {
        matches!(&self.input, Input::Read { addons, .. } if addons.has_charts())
    }

    /// Returns the settings of the credentials addon, if that is among these addons.
    pub(super) fn injector(&self) -> Option<&Settings> {
        match &self.input {
            Input::Read { credentials, .. } => credentials.as_ref().map(|credentials| &credentials.settings),
            Input::Saved { injector, .. } => *injector,
        }
    }

    pub(super) async fn render(
        &self,
        context: RenderContext,
        client: Option<&Client>,
        provider: &dyn Provider,
        reporter: &Reporter,
    ) -> Result<Bundle> {
        let (file, read, credentials) = match &self.input {
            Input::Read { file, addons, credentials } => (file, addons, credentials),
            Input::Saved { bundle, .. } => return Ok(Bundle::clone(bundle)),
        };
        let mut addons = read.render(&context, reporter).await?;
        if let Some(credentials) = credentials {
            addons.push(credentials.render(provider, client).await?);
        }
        let rendered =
            file.spec.addons.iter().filter(|spec| addons.iter().any(|addon| addon.name == spec.name));
        let namespaces = rendered.filter_map(|spec| spec.namespace.clone()).collect();
        Ok(Bundle { addons, other_addons: None, namespaces, rendered_for: context.into_inventory() })
    }
}
