//! A cluster that someone else runs, reached through a kubeconfig.

use std::path::Path;

use async_trait::async_trait;
use settle_core::{Json, Result, cluster_file, event::Reporter, kinds, phase::Identity};
use settle_kube::{Client, KubeconfigOptions, Resource, retry::Backoff};

use crate::{Observation, Provider, ProviderContext};

pub(crate) struct Existing {
    name: String,
    access: KubeconfigOptions,
    /// It is the operator's own cluster, where the account may have no right outside its namespace.
    is_own: bool,
    client: Option<Client>,
    reporter: Reporter,
}

impl Existing {
    pub(crate) fn new(
        name: &str,
        spec: &cluster_file::ExistingSpec,
        folder: &Path,
        context: &ProviderContext,
        reporter: &Reporter,
    ) -> Self {
        let KubeconfigOptions { kubeconfig, context } = context.access.clone();
        let access = KubeconfigOptions {
            kubeconfig: kubeconfig.or_else(|| spec.kubeconfig.as_ref().map(|path| folder.join(path))),
            context: context.or_else(|| spec.context.clone()),
        };
        Self {
            name: name.into(),
            access,
            is_own: spec.service_account.is_some(),
            client: None,
            reporter: reporter.clone(),
        }
    }
}

#[async_trait]
impl Provider for Existing {
    /// By the UID of `kube-system`, which a new API server creates a moment after it starts.
    async fn identify(&mut self) -> Result<Identity> {
        let identity = |id: &str, place: &str| Identity {
            provider: "existing".into(),
            id: id.into(),
            place: place.into(),
        };
        if self.is_own {
            return Ok(identity("own", "the operator's own"));
        }
        let (client, mut backoff) = (self.connect(&self.reporter.clone()).await?, Backoff::default());
        loop {
            let namespace = client.get(&Resource::v1(kinds::NAMESPACE), "", "kube-system").await;
            match namespace.map_err(|error| error.while_trying_to("identify the cluster"))? {
                Some(namespace) => return Ok(identity(namespace.uid(), client.server())),
                None => tokio::time::sleep(backoff.pause()).await,
            }
        }
    }

    async fn observe(&mut self) -> Result<Observation> {
        Ok(Observation::of(Vec::new()))
    }

    async fn access(&mut self) -> Result<KubeconfigOptions> {
        Ok(self.access.clone())
    }

    /// A credential plugin is run only once.
    async fn connect(&mut self, reporter: &Reporter) -> Result<Client> {
        match &self.client {
            Some(client) => Ok(client.clone()),
            None => Ok(self.client.insert(Client::connect(&self.access, reporter).await?).clone()),
        }
    }

    fn survives_down(&self) -> bool {
        true
    }

    fn describe_down(&self) -> String {
        let kubeconfig = self.access.extract().unwrap_or_default();
        format!("remove the addons of {} from context {}", self.name, kubeconfig["current-context"].text())
    }
}
