//! Makes the changes that an observation of a local cluster has listed.

use serde_json::Value;
use settle_core::{
    Json, Result, kinds,
    lifecycle::{ChangeKind, Version},
};
use settle_kube::{Client, Resource};
use tokio::time::Instant;

use super::{
    Local,
    component::Component,
    pools,
    real::{self, Programs, Slot},
};

impl Local {
    /// Starts whatever does not run, at this version, and gives real nodes the file's settings.
    pub(super) async fn bring_up(&mut self, version: Version) -> Result<()> {
        let binaries = self.wanted.provide(version, &self.tools, &self.reporter);
        if !self.has_real_nodes() {
            return self.plane.bring_up(&binaries.await?).await;
        }
        let (binaries, programs) = futures::try_join!(binaries, self.real.prepare(&self.wanted, version))?;
        self.plane.bring_up(&binaries).await?;
        let (client, api_port) =
            (self.plane.quiet_client().await?, self.plane.port_of(Component::ApiServer)?);
        self.real.start_daemons(&programs, api_port, &client, &mut self.plane.supervisor).await?;
        self.sync_real_nodes(&programs, &client).await
    }

    async fn sync_real_nodes(&mut self, programs: &Programs, client: &Client) -> Result<()> {
        let pooled = Resource::v1(kinds::NODE).in_namespace("").with_labels(pools::POOL_LABEL);
        let list =
            async { client.list(&pooled).await.map_err(|error| error.while_trying_to("list the nodes")) };
        let nodes = self.plane.supervisor.supervised(list).await?;
        self.real.sync(&nodes, (programs, &self.wanted), client, &mut self.plane.supervisor).await
    }

    /// Changes the pool's Node objects. Real nodes follow after each step, and the simulator does so by itself.
    pub(super) async fn change_pool(
        &mut self,
        verb: ChangeKind,
        name: &str,
        version: Version,
        deadline: Instant,
    ) -> Result<()> {
        let (client, reporter) = (self.plane.quiet_client().await?, self.reporter.clone());
        let programs =
            if self.has_real_nodes() { Some(self.real.programs(&self.wanted, version).await?) } else { None };
        let is_member = |node: &&Value| node.label(pools::POOL_LABEL) == Some(name);
        let work = pools::PoolOperation {
            client: &client,
            members: self.nodes.iter().filter(is_member).cloned().collect(),
            free_slots: self.has_real_nodes().then(|| Slot::free(&self.nodes)),
            version: &version.to_string(),
            deadline,
            reporter: &reporter,
        };
        if verb == ChangeKind::Upgrade {
            for node in &work.members {
                self.step(work.begin_upgrade(node), programs.as_ref(), &client).await?;
                self.plane.supervisor.supervised(work.until_upgraded(node)).await?;
            }
            return Ok(());
        }
        let pool = self.pools.iter().find(|pool| pool.name == name).cloned();
        if let Some(pool) = &pool {
            self.step(work.fill(pool), programs.as_ref(), &client).await?;
        }
        let extra = work.extra(pool.as_ref());
        // kube-proxy exits when its Node is deleted, and takes the node with it.
        for node in &extra {
            self.plane.supervisor.forget(&real::process_name(node.name()));
        }
        self.step(work.remove(&extra), programs.as_ref(), &client).await
    }

    /// Makes one change to the Node objects. `programs` are those of real nodes, which then follow it.
    async fn step(
        &mut self,
        change: impl Future<Output = Result<()>>,
        programs: Option<&Programs>,
        client: &Client,
    ) -> Result<()> {
        self.plane.supervisor.supervised(change).await?;
        match programs {
            Some(programs) => self.sync_real_nodes(programs, client).await,
            None => Ok(()),
        }
    }
}
