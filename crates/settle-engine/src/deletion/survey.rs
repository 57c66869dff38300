//! Lists the live objects that a deletion could affect.
//!
//! Any kind can name an owner, so every kind is listed. Most are listed by their metadata alone, and little of that is kept.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use serde_json::Value;
use settle_core::{
    GroupKind, Json, kinds,
    prune::{self, Neighbour, PruneOptions},
};
use settle_kube::{ApiError, Client, Discovery, Resource};
use tokio::time::timeout;

use crate::{options::RunContext, pacing::MAX_IN_FLIGHT};

/// For more namespaces than this, each kind is listed once across all namespaces.
const MAX_NAMESPACED_LISTS: usize = 4;
/// How long the list of a custom kind may take. One whose conversion webhook or APIService is down never ends.
const CUSTOM_LIST_TIMEOUT: Duration = Duration::from_secs(15);

/// Returns the objects that could go with any of `subjects` or could need it, as far as this user may list them. A kind
/// that the server fails to list is warned of, added to `unlistable`, and left out from then on.
pub(super) async fn neighbours(
    context: RunContext<'_>,
    discovery: &Discovery,
    subjects: &[&Value],
    options: &PruneOptions,
    unlistable: &mut HashSet<GroupKind>,
) -> Vec<Neighbour> {
    let of_subjects: BTreeSet<&str> = subjects.iter().map(|subject| subject.namespace()).collect();
    // A cluster-scoped object can own objects anywhere, and a namespaced one only within its namespace.
    let is_cluster_wide = of_subjects.contains("");
    let mut namespaces = of_subjects;
    if is_cluster_wide {
        namespaces.extend(options.wanted.ids().map(|id| id.namespace.as_str()));
        namespaces.extend(
            subjects.iter().filter(|subject| subject["kind"] == "Namespace").map(|subject| subject.name()),
        );
        namespaces.remove("");
    }
    let is_worth_listing = |resource: &&Resource| {
        let is_in_reach =
            resource.namespaced || is_cluster_wide || resource.kind.kind == "ClusterRoleBinding";
        is_in_reach && !is_bookkeeping(&resource.kind) && !unlistable.contains(&resource.kind)
    };
    let lister = Lister { client: context.client, options, namespaces: &namespaces, is_cluster_wide };
    let resources = discovery.deletable_resources().into_iter().filter(is_worth_listing);
    let lists: Vec<_> =
        resources.map(|resource| async move { (resource, lister.kind(resource).await) }).collect();
    let lists: Vec<_> = stream::iter(lists).buffer_unordered(MAX_IN_FLIGHT).collect().await;

    let mut neighbours = Vec::new();
    for (resource, list) in lists {
        match list {
            Ok(found) => neighbours.extend(found),
            Err(why) => {
                let kind = &resource.kind;
                context
                    .reporter
                    .warn(format!("cannot tell whether a deletion would affect any {kind}: {why}"));
                unlistable.insert(kind.clone());
            }
        }
    }
    neighbours
}

/// Returns true for the kinds that Kubernetes writes for itself, which are many and of which none is worth keeping.
fn is_bookkeeping(kind: &GroupKind) -> bool {
    matches!(kind.pair(), ("" | "events.k8s.io", "Event") | ("", "Endpoints"))
}

#[derive(Clone, Copy)]
struct Lister<'a> {
    client: &'a Client,
    options: &'a PruneOptions,
    /// The namespaces to list one by one, if a list across all of them is not needed or not allowed.
    namespaces: &'a BTreeSet<&'a str>,
    is_cluster_wide: bool,
}

impl Lister<'_> {
    async fn kind(self, resource: &Resource) -> Result<Vec<Neighbour>, String> {
        if kinds::is_built_in(&resource.kind) {
            return self.in_scope(resource).await.map_err(|error| error.to_string());
        }
        loop {
            match timeout(CUSTOM_LIST_TIMEOUT, self.in_scope(resource)).await {
                Ok(list) => return list.map_err(|error| error.to_string()),
                Err(_) if self.client.outage().is_none() => {
                    return Err("the server does not list them".into());
                }
                Err(_) => {}
            }
        }
    }

    async fn in_scope(self, resource: &Resource) -> Result<Vec<Neighbour>, ApiError> {
        if self.is_cluster_wide || self.namespaces.len() > MAX_NAMESPACED_LISTS || !resource.namespaced {
            let everywhere = self.list(resource, "").await?;
            if everywhere.is_some() || !resource.namespaced {
                return Ok(everywhere.unwrap_or_default());
            }
        }
        let mut found = Vec::new();
        for namespace in self.namespaces {
            found.extend(self.list(resource, namespace).await?.unwrap_or_default());
        }
        Ok(found)
    }

    /// Returns `None` if this user may not list these objects, or if their kind has just been removed.
    async fn list(self, resource: &Resource, namespace: &str) -> Result<Option<Vec<Neighbour>>, ApiError> {
        let mut query = resource.in_namespace(namespace);
        if !prune::needs_whole_objects(&resource.kind, self.options) {
            query = query.metadata_only();
        }
        match self.client.list_summaries(&query, |live| Neighbour::of(&live, self.options)).await {
            Err(error) if matches!(error.code(), Some(403..=405)) => Ok(None),
            list => list.map(Some),
        }
    }
}
