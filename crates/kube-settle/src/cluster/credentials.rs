//! Reads the credentials addon of a cluster file. [`settle_core::credentials`] explains what the addon does.

use std::path::Path;

use settle_core::{
    Error, Location, Object, Result,
    cluster_file::ClusterFile,
    credentials::{self, Host, Settings},
    plan::Addon,
};
use settle_kube::{Client, Resource};
use settle_providers::Provider;

use super::file::folder_of;
use crate::request::Converge;

/// The credentials addon, with the files that it names read into its settings.
pub(super) struct CredentialsAddon {
    pub(super) settings: Settings,
    name: String,
    needs: Vec<String>,
    /// The injector's image. It is empty if the provider runs the injector itself.
    image: String,
    location: Location,
}

impl CredentialsAddon {
    /// Returns the file's credentials addon, if it has one that is enabled and that this run is to apply.
    pub(super) fn read(
        request: &Converge,
        file: &ClusterFile,
        provider: &dyn Provider,
    ) -> Result<Option<Self>> {
        let found = file.spec.addons.iter().enumerate().find_map(|(index, addon)| {
            let is_wanted = addon.enabled && (request.only.is_empty() || request.only.contains(&addon.name));
            let spec = addon.credentials.as_ref().filter(|_| is_wanted)?;
            Some((index, addon, spec))
        });
        let Some((index, addon, spec)) = found else { return Ok(None) };
        let location = file.locate(&format!("/spec/addons/{index}/credentials"));
        let runs_on_this_machine = provider.injector_url().is_some();

        let folder = folder_of(request);
        let folder = std::path::absolute(folder.join(".")).unwrap_or_else(|_| folder.into());
        let read = |path: &Path| std::fs::File::open(path).and_then(settle_sources::read_bounded);
        let settings = spec
            .settings(&folder, &request.developer, runs_on_this_machine, read)
            .map_err(|error| error.at(&location))?;
        if !runs_on_this_machine && spec.image.is_none() {
            return Err(Error::input("the injector runs in a pod here, and needs an `image`")
                .at(&location)
                .hint("build Settle's Dockerfile, and push it where the cluster can pull it"));
        }
        let image = spec.image.clone().unwrap_or_default();
        Ok(Some(Self { settings, name: addon.name.clone(), needs: addon.needs.clone(), image, location }))
    }

    /// Returns the objects that register the injector, and that run it in a pod unless the provider runs it.
    pub(super) async fn render(&self, provider: &dyn Provider, client: Option<&Client>) -> Result<Addon> {
        let url = provider.injector_url();
        let installed = match client.filter(|_| url.is_none()) {
            Some(client) => {
                let id = credentials::deployment_id();
                let read = client.get(&Resource::v1(id.kind.pair()), &id.namespace, &id.name).await;
                read.map_err(|error| error.while_trying_to(&format!("read {id}")))?
            }
            None => None,
        };
        let in_pod = Host::Pod { image: &self.image, installed: installed.as_ref() };
        let host = url.as_deref().map_or(in_pod, Host::Process);
        let bodies = credentials::objects(&self.settings, &host);
        Ok(Addon {
            name: self.name.clone(),
            namespace: credentials::NAME.into(),
            needs: self.needs.clone(),
            objects: bodies.into_iter().map(|body| Object::new(body, self.location.clone())).collect(),
            ..Addon::default()
        })
    }
}
