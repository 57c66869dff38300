//! `settle rollback`, which takes a set back to an earlier revision.

use settle_core::{Bundle, Result, event::Reporter};
use settle_engine::{Deadline, Diff, RollbackOptions};

use super::{
    apply::{engine, run_options},
    sets::{SetRequest, connect_to_existing_set},
};
use crate::cluster::{ManagedCluster, read_file};

/// Rolls a set back. It passes the changes to `show` before it asks for confirmation.
pub(crate) async fn run(
    request: &SetRequest,
    rollback: &RollbackOptions,
    show: &(dyn Fn(&Diff) + Sync),
    reporter: &Reporter,
) -> Result<()> {
    match request {
        SetRequest::Named(name, request) => {
            let options = run_options(request)?;
            let deadline = Deadline::after(request.timeout);
            let (client, set) = connect_to_existing_set(name, request, deadline, reporter).await?;
            engine(request, &client, deadline, reporter)
                .roll_back(&set, &options, rollback, show, &mut || None)
                .await
        }
        SetRequest::OfClusterFile(request) => {
            let file = read_file(request, reporter)?;
            let mut cluster = ManagedCluster::new(request, &file, reporter)?;
            let client = cluster.connect_to_known_cluster().await?;
            let options = cluster.run_options(Bundle::default())?;
            let _lock = cluster.lock_dir().await?;
            let (engine, set) = (cluster.engine(&client), cluster.set());
            engine.roll_back(&set, &options, rollback, show, &mut || cluster.provider.fault()).await
        }
    }
}
