//! A cluster that someone else runs, reached through a kubeconfig.

use std::path::Path;

use async_trait::async_trait;
use settle_core::{Error, Json, Result, cluster_file, event::Reporter, kinds};
use settle_kube::{Access, Client, Health, Resource, retry::Backoff};

use crate::{
    Delivered, Provider, Surroundings,
    state::{ClusterDir, State},
};

pub(crate) struct Existing {
    access: Access,
    dir: ClusterDir,
    reporter: Reporter,
}

impl Existing {
    pub(crate) fn new(
        spec: &cluster_file::Existing,
        folder: &Path,
        dir: ClusterDir,
        around: &Surroundings,
        reporter: &Reporter,
    ) -> Self {
        let Access { kubeconfig, context } = around.access.clone();
        let access = Access {
            kubeconfig: kubeconfig.or_else(|| spec.kubeconfig.as_ref().map(|path| folder.join(path))),
            context: context.or_else(|| spec.context.clone()),
        };
        Self { access, dir, reporter: reporter.clone() }
    }

    async fn connect(&mut self) -> Result<(Client, Option<State>)> {
        self.dir.lock(&self.reporter).await?;
        let client = Client::connect(&self.access, &self.reporter).await?;
        let first_time = self.recognise(&client).await?;
        Ok((client, first_time))
    }

    /// Stops unless this is the cluster that the file settled before. If it settled none, gives what to remember.
    async fn recognise(&self, client: &Client) -> Result<Option<State>> {
        let remembered = self.dir.load()?;
        let (uid, server) = (identity(client).await?, client.server().to_owned());
        match remembered {
            None => Ok(Some(State::Existing { uid, server })),
            Some(State::Existing { uid: known, .. }) if known == uid => Ok(None),
            Some(State::Existing { server: earlier, .. }) => Err(Error::input(format!(
                "the context points at {server}, which is not the cluster that {} settled before (at {earlier})",
                self.dir.name
            ))
            .hint(format!("check --context; if the cluster was replaced, delete {}", self.dir.root().display()))),
            Some(_) => Err(self.dir.belongs_to_another_provider()),
        }
    }
}

/// The UID of `kube-system`, which a new API server creates a moment after it starts.
async fn identity(client: &Client) -> Result<String> {
    let mut backoff = Backoff::default();
    loop {
        let namespace = client.get(&Resource::v1(kinds::NAMESPACE), "", "kube-system").await;
        match namespace.map_err(|error| error.while_trying_to("identify the cluster"))? {
            Some(namespace) => return Ok(namespace["metadata"]["uid"].text().into()),
            None => tokio::time::sleep(backoff.pause()).await,
        }
    }
}

#[async_trait]
impl Provider for Existing {
    async fn up(&mut self) -> Result<Delivered> {
        let (client, first_time) = self.connect().await?;
        first_time.iter().try_for_each(|state| self.dir.store(state))?;
        self.reporter.note(format!("using the cluster at {}", client.server()));
        Ok(Delivered { client, changed: false })
    }

    async fn observe(&self) -> Result<Option<Client>> {
        let client = Client::connect(&self.access, &self.reporter).await?;
        // A server that is away is for the caller to wait for, or to report.
        if client.probe().await == Health::Ready {
            self.recognise(&client).await?;
        }
        Ok(Some(client))
    }

    async fn survivor(&mut self) -> Result<Option<Client>> {
        Ok(Some(self.connect().await?.0))
    }

    async fn down(&mut self) -> Result<()> {
        self.dir.remove()
    }

    fn describe_down(&self) -> String {
        let kubeconfig = self.access.extract().unwrap_or_default();
        format!(
            "remove the addons of {} from context {}",
            self.dir.name,
            kubeconfig["current-context"].text()
        )
    }

    fn access(&self) -> Result<Access> {
        Ok(self.access.clone())
    }
}
