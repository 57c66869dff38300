//! Finds out how much of a cluster its user can reach: where the inventory is, and whether the nodes can be seen.

use std::collections::BTreeSet;

use futures::future::join_all;
use settle_core::{
    Error, Result,
    cluster_file::{ClusterFile, ProviderSpec},
    event::Reporter,
    inventory::Set,
    kinds,
    role::Right,
};
use settle_kube::{Client, Resource, StoredInventory};

use crate::request::Converge;

const COMMON_KINDS: [(&str, &str); 6] = [
    kinds::CONFIG_MAP,
    kinds::SECRET,
    kinds::SERVICE,
    kinds::DEPLOYMENT,
    kinds::STATEFUL_SET,
    kinds::DAEMON_SET,
];

#[derive(Clone)]
pub(super) struct Reach {
    /// The set that the addons are recorded in.
    pub(super) set: Set,
    pub(super) sees_whole_cluster: bool,
}

impl Reach {
    /// Returns what holds for a new cluster of which the user is an administrator.
    pub(super) fn assumed(request: &Converge, file: &ClusterFile) -> Self {
        let usual = usual_set(request, file);
        let named = file.spec.inventory_namespace.as_ref().map(|namespace| usual.in_namespace(namespace));
        let planned = request.saved_plan.as_ref().and_then(|plan| plan.set.clone());
        Self {
            set: planned.or(named).unwrap_or(usual),
            sees_whole_cluster: confining_namespace(request, file).is_none(),
        }
    }

    /// Asks the cluster whatever the file leaves open.
    pub(super) async fn find(
        request: &Converge,
        file: &ClusterFile,
        client: &Client,
        reporter: &Reporter,
    ) -> Result<Self> {
        let assumed = Self::assumed(request, file);
        let usual = usual_set(request, file);
        let may_be_limited =
            assumed.sees_whole_cluster && matches!(file.spec.provider, ProviderSpec::Existing(_));
        let set = async {
            match &file.spec.inventory_namespace {
                _ if request.saved_plan.is_some() => Ok(assumed.set.clone()),
                Some(_) => unless_kept_elsewhere(client, assumed.set.clone(), usual.clone(), reporter).await,
                None if may_be_limited => first_usable(client, usual.clone(), file, reporter).await,
                None => Ok(usual.clone()),
            }
        };
        let needs_nodes = request.readiness.required_counts().is_some();
        let is_blind = async {
            may_be_limited && !needs_nodes && !client.may(&Right::new("list", ("", "nodes"), ""), "").await
        };
        let (set, is_blind) = futures::join!(set, is_blind);
        let set = set?;
        if may_be_limited && set != usual && !request.adopt {
            refuse_unseen_inventory(client, &set, &usual, file).await?;
        }
        if is_blind {
            reporter.note(
                "this user may not list the nodes, so only the addons are checked and not the cluster itself",
            );
        }
        Ok(Self { set, sees_whole_cluster: assumed.sees_whole_cluster && !is_blind })
    }
}

/// Returns the set of a file that does not say where its inventory is.
fn usual_set(request: &Converge, file: &ClusterFile) -> Set {
    let mut set = Set::of_cluster(&file.name);
    if let Some(namespace) = confining_namespace(request, file) {
        set.parent.namespace = namespace.into();
    } else if let Some(resource) = &request.resource {
        // Resources with one name in two namespaces may lead to the same cluster.
        set.parent.name += &format!(".{}", resource.namespace);
    }
    set
}

/// Returns the namespace of a Cluster resource that manages the operator's own cluster through a service account. That
/// account may have no rights outside the namespace.
fn confining_namespace<'a>(request: &'a Converge, file: &ClusterFile) -> Option<&'a str> {
    match (&request.resource, &file.spec.provider) {
        (Some(resource), ProviderSpec::Existing(existing)) if existing.service_account.is_some() => {
            Some(&resource.namespace)
        }
        _ => None,
    }
}

/// Returns the set that the file names, unless the addons were recorded in the `usual` one before it did so.
async fn unless_kept_elsewhere(client: &Client, named: Set, usual: Set, reporter: &Reporter) -> Result<Set> {
    if named == usual
        || StoredInventory::load_if_permitted(client, &named).await?.exists()
        || StoredInventory::load_if_permitted(client, &usual).await?.get().members.is_empty()
    {
        return Ok(named);
    }
    reporter.warn(format!(
        "the inventory is in {} already, and stays there; to move it to {}, `settle forget` every addon first",
        usual.parent.namespace, named.parent.namespace
    ));
    Ok(usual)
}

/// Returns the namespaces of the addons, or that of the kubeconfig's context if they name none.
fn namespaces_of<'a>(file: &'a ClusterFile, client: &'a Client) -> Vec<&'a str> {
    let named: Vec<&str> = file.spec.addons.iter().filter_map(|addon| addon.namespace.as_deref()).collect();
    if named.is_empty() { vec![client.namespace()] } else { named }
}

/// Fails if the `chosen` set does not exist, and an administrator's run has recorded the addons in the `usual` one, whose
/// inventory this user may not read. Only the labels of its members show that, so the commonest kinds are searched.
async fn refuse_unseen_inventory(
    client: &Client,
    chosen: &Set,
    usual: &Set,
    file: &ClusterFile,
) -> Result<()> {
    let place = &usual.parent.namespace;
    if StoredInventory::load_if_permitted(client, chosen).await?.exists()
        || client.may(&Resource::v1(kinds::CONFIG_MAP).right("get", place), &usual.parent.name).await
    {
        return Ok(());
    }
    for namespace in BTreeSet::from_iter(namespaces_of(file, client)) {
        let searches = COMMON_KINDS.map(async |kind| {
            let members =
                Resource::v1(kind).in_namespace(namespace).with_labels(usual.owner_label().selector());
            client.any(&members).await.unwrap_or(false)
        });
        if join_all(searches).await.contains(&true) {
            return Err(Error::failed(format!(
                "the addons are recorded in {place}, which this user may not read"
            ))
            .hint("have an administrator `settle forget` every addon, and set `spec.inventoryNamespace`"));
        }
    }
    Ok(())
}

/// Returns the set whose inventory exists, or else the first in which the user may create one. After the `usual` one come
/// those in the addons' namespaces.
async fn first_usable(client: &Client, usual: Set, file: &ClusterFile, reporter: &Reporter) -> Result<Set> {
    let namespaces = namespaces_of(file, client);
    let mut sets = vec![usual];
    for namespace in &namespaces {
        let set = sets[0].in_namespace(namespace);
        if !sets.contains(&set) {
            sets.push(set);
        }
    }
    // An inventory whose members have all been forgotten must not hide one that was made afterwards.
    let mut emptied = None;
    for set in &sets {
        let inventory = StoredInventory::load_if_permitted(client, set).await?;
        if !inventory.get().members.is_empty() {
            return Ok(set.clone());
        }
        emptied = emptied.or(inventory.exists().then_some(set));
    }
    if let Some(set) = emptied {
        return Ok(set.clone());
    }
    for set in &sets {
        if StoredInventory::could_be_created(client, set).await {
            if *set != sets[0] {
                reporter.note(format!(
                    "this user may not write in kube-system, so the inventory goes in {}; `spec.inventoryNamespace` says so for good",
                    set.parent.namespace
                ));
            }
            return Ok(set.clone());
        }
    }
    // The run will name the rights that are missing, and those in an addon's namespace are the easiest to get.
    Ok(sets[0].in_namespace(namespaces[0]))
}
