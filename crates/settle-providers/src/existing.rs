//! The `existing` provider, for a cluster that someone else runs and that a kubeconfig leads to.

use std::path::Path;

use async_trait::async_trait;
use settle_core::{Json, Result, cluster_file, event::Reporter, kinds, phase::Identity};
use settle_kube::{Backoff, Client, KubeconfigOptions, Resource};

use crate::provider::{Observation, Provider, ProviderContext};

/// A provider that never changes or deletes its cluster, and only connects to it.
pub(crate) struct Existing {
    name: String,
    access: KubeconfigOptions,
    /// True if this is the cluster that the operator itself runs in. The service account may have no rights
    /// outside its namespace there, so `kube-system` is not read.
    is_operators_cluster: bool,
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
        let KubeconfigOptions { kubeconfig, context, overrides } = context.access.clone();
        let access = KubeconfigOptions {
            kubeconfig: kubeconfig.or_else(|| spec.kubeconfig.as_ref().map(|path| folder.join(path))),
            context: context.or_else(|| spec.context.clone()),
            overrides,
        };
        Self {
            name: name.into(),
            access,
            is_operators_cluster: spec.service_account.is_some(),
            client: None,
            reporter: reporter.clone(),
        }
    }
}

#[async_trait]
impl Provider for Existing {
    /// Identifies the cluster by the UID of its `kube-system` namespace. A new API server creates that a
    /// moment after it starts, so this waits for it. For a user who may not read it, only the address is known.
    async fn identify(&mut self) -> Result<Identity> {
        let identity = |id: &str, place: &str| Identity {
            provider: "existing".into(),
            id: id.into(),
            place: place.into(),
        };
        if self.is_operators_cluster {
            return Ok(identity("own", "the operator's own"));
        }
        let client = self.connect(&self.reporter.clone()).await?;
        let mut backoff = Backoff::default();
        loop {
            let namespace = client.get(&Resource::v1(kinds::NAMESPACE), "", "kube-system").await;
            match namespace {
                Ok(Some(namespace)) => return Ok(identity(namespace.uid(), client.server())),
                Ok(None) => tokio::time::sleep(backoff.pause()).await,
                Err(error) if error.code() == Some(403) => return Ok(identity("", client.server())),
                Err(error) => return Err(error.while_trying_to("identify the cluster")),
            }
        }
    }

    async fn observe(&mut self) -> Result<Observation> {
        Ok(Observation::of(Vec::new()))
    }

    async fn kubeconfig(&mut self) -> Result<KubeconfigOptions> {
        Ok(self.access.clone())
    }

    /// Returns the same client every time, so that a credential plugin runs only once.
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
