//! What a saved plan holds about a cluster file, and the checks with which `up` takes such a plan.

use settle_core::{
    Class, Error, Result,
    saved_plan::{ClusterFilePlan, SavedPlan, digest_without_addons},
};
use settle_providers::Observation;

use super::{managed::ManagedCluster, sources::ClusterSources};

impl<'a> ManagedCluster<'a> {
    /// Looks at what the cluster itself needs, without changing or storing anything.
    pub(crate) async fn observe(&mut self) -> Result<Observation> {
        let deadline = self.deadline;
        let observe = async {
            self.open_read_only().await?.verify_identity(&mut *self.provider).await?;
            self.provider.observe().await
        };
        let observation = deadline.bound("looking at the cluster", observe).await?;
        match &observation.outage {
            Some(outage) => Err(Error::new(Class::NotReady, outage).about("cannot plan")),
            None => Ok(observation),
        }
    }

    /// Returns what a plan with these changes to the cluster itself must remember of the file.
    pub(crate) fn plan_to_save(
        &self,
        sources: &ClusterSources<'_>,
        operations: Vec<String>,
    ) -> ClusterFilePlan {
        ClusterFilePlan {
            file_digest: digest_without_addons(self.file),
            input_digest: sources.digest.clone(),
            operations,
            injector: sources.injector().cloned(),
        }
    }

    /// Returns the addons of a saved plan, unless applying it would do anything that the plan has not shown. The engine checks
    /// the addons once more when it has the lease, but by then the provider has made its changes.
    pub(super) async fn check_saved_plan(&mut self, plan: &'a SavedPlan) -> Result<ClusterSources<'a>> {
        let Some(of_file) = &plan.cluster_file else {
            return Err(Error::input("this plan is not for a cluster file")
                .hint("apply it with `settle apply --plan`"));
        };
        let new_plan = "nothing was changed; make a new plan, and review that";
        if of_file.file_digest != digest_without_addons(self.file) {
            let file = self.request.file.display();
            return Err(Error::input(format!("{file} describes another cluster than it did for the plan"))
                .hint(new_plan));
        }

        let observation = self.observe().await?;
        let operations = observation.changes.iter().map(ToString::to_string);
        let unplanned: Vec<String> =
            operations.filter(|change| !of_file.operations.contains(change)).collect();
        if !unplanned.is_empty() {
            let error =
                Error::input("the plan is out of date, since the cluster itself needs other changes now");
            return Err(error.details(unplanned).hint(new_plan));
        }
        if observation.exists {
            let client = self.connect().await?;
            plan.check_cluster(Some(&self.deadline.bound_requests(&client, client.identity()).await?))?;
            let options = self.run_options(plan.bundle.clone())?;
            self.engine(&client).check_reviewed(&options, &self.apply_options()).await?;
        } else {
            plan.check_cluster(None)?;
        }
        Ok(ClusterSources::saved(&plan.bundle, of_file))
    }
}
