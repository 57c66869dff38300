//! `settle history` and `settle list`, which read what runs have recorded in a cluster.

use settle_core::{
    Error, Result,
    event::{Reporter, SetReport},
    inventory::{ID_LABEL, Inventory, Set},
    kinds,
    revision::{Content, Revision},
};
use settle_engine::{Deadline, ObjectDiff, between_revisions};
use settle_kube::{Client, Resource, StoredHistory};

use super::{
    manifests::Manifests,
    sets::{SetRequest, connect_to_existing_set},
};
use crate::{
    cluster::{ManagedCluster, read_file},
    request::Apply,
};

/// Returns the revisions of a set, oldest first.
pub(crate) async fn revisions(request: &SetRequest, reporter: &Reporter) -> Result<Vec<Revision>> {
    let (client, set, deadline) = connect(request, reporter).await?;
    let history = deadline.bound_requests(&client, StoredHistory::load(&client, &set)).await?;
    for name in history.damaged_heads() {
        reporter.warn(format!("secret/{name} is damaged, so its revision is left out"));
    }
    let revisions = history.revisions();
    if revisions.all().is_empty() {
        reporter.note(format!(
            "{} has no history; that starts at its next change, and the present state cannot be rolled back to",
            set.name()
        ));
    } else if let Some(remark) = revisions.unrecorded_past() {
        reporter.note(remark);
    }
    Ok(revisions.all().to_vec())
}

/// Returns how the revision `to` differs from the revision `from`, or else from the one before it.
pub(crate) async fn diff(
    request: &SetRequest,
    from: Option<u64>,
    to: u64,
    reporter: &Reporter,
) -> Result<Vec<ObjectDiff>> {
    let (client, set, deadline) = connect(request, reporter).await?;
    let compare = async {
        let history = StoredHistory::load(&client, &set).await?;
        let revisions = history.revisions();
        let new = revisions.get(to)?;
        let old = match from {
            Some(from) => Some(revisions.get(from)?),
            None => revisions.all().iter().rfind(|revision| revision.number < to),
        };
        let old = match old {
            Some(old) if from.is_none() && old.number + 1 < to => {
                reporter.note(format!(
                    "this compares with revision {}, since none in between is kept",
                    old.number
                ));
                history.content(old).await?
            }
            Some(old) => history.content(old).await?,
            None => {
                reporter.note("no earlier revision is kept, so every object shows as new");
                Content::default()
            }
        };
        Ok(between_revisions(&old, &history.content(new).await?))
    };
    deadline.bound_requests(&client, compare).await
}

/// Returns the sets in the namespace that `request` would apply to, or in all namespaces.
pub(crate) async fn sets(
    request: &Apply,
    all_namespaces: bool,
    reporter: &Reporter,
) -> Result<Vec<SetReport>> {
    let deadline = Deadline::after(request.timeout);
    let manifests = Manifests::from(request);
    let client = manifests.connect(deadline, reporter).await?;
    let namespace =
        if all_namespaces { String::new() } else { manifests.default_namespace(Some(&client))? };
    let parents = async |kind| {
        let query = Resource::v1(kind).in_namespace(&namespace).with_labels(ID_LABEL);
        client.list(&query).await.map_err(|error| error.while_trying_to("list the inventories"))
    };
    let read = async {
        let histories = StoredHistory::list_all(&client, &namespace);
        Ok(futures::join!(parents(kinds::CONFIG_MAP), parents(kinds::SECRET), histories))
    };
    let (parents, secrets) = match deadline.bound_requests(&client, read).await? {
        (Ok(of_manifests), Ok(of_charts), histories) => ([of_manifests, of_charts].concat(), histories?),
        (Ok(of_manifests), Err(error), _) => {
            reporter.warn(format!("charts and outcomes are left out: {}", error.message));
            (of_manifests, Vec::new())
        }
        (Err(error), Ok(of_charts), histories) => {
            reporter.warn(format!("only charts are listed: {}", error.message));
            (of_charts, histories?)
        }
        (Err(error), Err(_), _) => return Err(error),
    };

    let warn = |error: &Error| reporter.warn(&error.message);
    let mut reports = Vec::new();
    for parent in &parents {
        let Some(set) = Set::of_parent(parent) else { continue };
        let inventory = Inventory::from_parent(&set, parent).inspect_err(warn).ok();
        let history = StoredHistory::from_secrets(&client, &set, &secrets).inspect_err(warn).ok();
        reports.push(SetReport {
            namespace: set.parent.namespace.clone(),
            name: set.name().into(),
            source: set.source(),
            objects: inventory.map(|inventory| inventory.members.len()),
            last: history.and_then(|history| history.revisions().newest().map(Revision::report)),
        });
    }
    reports.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    Ok(reports)
}

async fn connect(request: &SetRequest, reporter: &Reporter) -> Result<(Client, Set, Deadline)> {
    match request {
        SetRequest::Named(name, request) => {
            let deadline = Deadline::after(request.timeout);
            let (client, set) = connect_to_existing_set(name, request, deadline, reporter).await?;
            Ok((client, set, deadline))
        }
        SetRequest::OfClusterFile(request) => {
            let file = read_file(request, reporter)?;
            let mut cluster = ManagedCluster::new(request, &file, reporter)?;
            Ok((cluster.connect_to_known_cluster().await?, cluster.set(), cluster.deadline))
        }
    }
}
