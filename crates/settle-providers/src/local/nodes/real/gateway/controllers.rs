//! The controllers that a cloud would provide: one gives each LoadBalancer Service an address, and one gives
//! each claim a volume.
//!
//! A volume is a folder in the cluster's `volumes`, which every node mounts. So a claim binds at once, works
//! with every access mode, and follows its pod to any node. Its size is not enforced.

use std::{
    fs,
    fs::Permissions,
    net::Ipv4Addr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::{Value, json};
use settle_core::{Json, Result, event::Reporter, kinds};
use settle_io::files;
use settle_kube::{
    Client, KubeconfigOptions, Resource,
    cache::{Cache, StoreId},
};
use tokio::{sync::watch, time::timeout};

use crate::local::nodes::real::{addresses, addresses::Slot, error::cannot, node::root::VOLUMES};

/// The name of this provisioner in StorageClasses and annotations.
pub(crate) const PROVISIONER: &str = "kubesettle.dev/local";
/// The annotation on a PersistentVolume that names its provisioner.
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// The group and kind of an Event.
const EVENT: (&str, &str) = ("", "Event");
/// The group and kind of a PersistentVolume.
const VOLUME: (&str, &str) = ("", "PersistentVolume");
/// How long after a failed write it is tried again, unless something changes sooner.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// The client and the watched objects that both controllers use.
struct Controllers {
    client: Client,
    cache: Cache,
    nodes: StoreId,
    services: StoreId,
    claims: StoreId,
    volumes: StoreId,
    classes: StoreId,
}

/// Connects to the API server. Returns a channel that always holds the nodes' current addresses, and the
/// controllers' loop, which the caller has to spawn and which never ends.
pub(super) async fn start() -> Result<(watch::Receiver<Vec<Ipv4Addr>>, impl Future<Output = ()> + use<>)> {
    let client = Client::connect(&KubeconfigOptions::file("kubeconfig".into()), &Reporter::silent()).await?;
    client.slow_heartbeat();
    let mut cache = Cache::new(&client);
    let mut watch = |kind: (&str, &str)| cache.watch(Resource::v1(kind).in_namespace(""));
    let nodes = watch(kinds::NODE);
    let services = watch(kinds::SERVICE);
    let claims = watch(kinds::CLAIM);
    let volumes = watch(VOLUME);
    let classes = watch(("storage.k8s.io", "StorageClass"));
    let mut controllers = Controllers { client, cache, nodes, services, claims, volumes, classes };
    let (addresses, receiver) = watch::channel(Vec::new());
    let work = async move {
        loop {
            // Both a change and the timeout lead to a reconcile.
            let _ = timeout(RETRY_INTERVAL, controllers.cache.changed()).await;
            let slots = controllers.cache[controllers.nodes].objects().filter_map(Slot::of);
            addresses.send_replace(slots.map(Slot::address).collect());
            controllers.reconcile().await;
        }
    };
    Ok((receiver, work))
}

impl Controllers {
    /// Goes through every Service, claim and volume once, and logs the writes that fail.
    #[expect(clippy::print_stderr, reason = "this is the gateway's log")]
    async fn reconcile(&self) {
        let mut outcomes = Vec::new();
        for service in self.cache[self.services].objects() {
            outcomes.push(self.give_address(service).await);
        }
        for claim in self.cache[self.claims].objects() {
            outcomes.push(self.provision(claim).await);
        }
        for volume in self.cache[self.volumes].objects() {
            outcomes.push(self.reclaim(volume).await);
        }
        for error in outcomes.into_iter().filter_map(Result::err) {
            eprintln!("{error}");
        }
    }

    /// Gives a LoadBalancer Service its address. One that has a `loadBalancerClass` or an address already is
    /// left to other controllers.
    async fn give_address(&self, service: &Value) -> Result<()> {
        let is_waiting = service["spec"]["type"] == "LoadBalancer"
            && service["spec"]["loadBalancerClass"].is_null()
            && service["status"]["loadBalancer"]["ingress"].items().is_empty();
        if !is_waiting {
            return Ok(());
        }
        let Ok(cluster_ip) = service["spec"]["clusterIP"].text().parse() else { return Ok(()) };
        let status = json!({"loadBalancer": {"ingress": [{"ip": addresses::load_balancer(cluster_ip)}]}});
        let written = self.client.patch_status(&Resource::v1(kinds::SERVICE), service, status).await;
        written.map(drop).map_err(cannot(format!("give service {} an address", service.name())))
    }

    /// Creates a folder and a PersistentVolume for a claim that is waiting for this provisioner.
    async fn provision(&self, claim: &Value) -> Result<()> {
        let spec = &claim["spec"];
        let name = format!("pvc-{}", claim.uid());
        // The controller manager sets this annotation when it wants a volume made.
        let is_waiting = claim.annotation("volume.kubernetes.io/storage-provisioner") == Some(PROVISIONER)
            && spec["volumeName"].text().is_empty()
            && self.cache[self.volumes].get("", &name).is_none();
        if !is_waiting {
            return Ok(());
        }
        let Some(class) = self.cache[self.classes].get("", spec["storageClassName"].text()) else {
            return Ok(());
        };
        if let Some(reason) = why_unsupported(spec) {
            return self.refuse(claim, reason).await;
        }

        let folder = folder_of(&name);
        fs::create_dir_all(&folder)
            .and_then(|()| fs::set_permissions(&folder, Permissions::from_mode(0o777)))
            .map_err(files::cannot("create", &folder))?;
        let volume = json!({
            "metadata": {"name": name, "annotations": {PROVISIONED_BY: PROVISIONER}},
            "spec": {
                "storageClassName": class.name(),
                "persistentVolumeReclaimPolicy": class["reclaimPolicy"],
                "accessModes": spec["accessModes"],
                "capacity": {"storage": spec["resources"]["requests"]["storage"]},
                "claimRef": {"namespace": claim.namespace(), "name": claim.name(), "uid": claim.uid()},
                "hostPath": {"path": format!("{VOLUMES}/{name}"), "type": "Directory"},
            },
        });
        self.create_if_absent(VOLUME, &volume).await
    }

    /// Records a ProvisioningFailed event that says why the claim stays pending.
    async fn refuse(&self, claim: &Value, reason: &str) -> Result<()> {
        let namespace = claim.namespace();
        let now = format!("{:.0}", self.client.now());
        let event = json!({
            "metadata": {"namespace": namespace, "name": format!("pvc-{}", claim.uid())},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": kinds::CLAIM.1,
                "namespace": namespace,
                "name": claim.name(),
                "uid": claim.uid(),
            },
            "type": "Warning",
            "reason": "ProvisioningFailed",
            "message": reason,
            "source": {"component": PROVISIONER},
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        self.create_if_absent(EVENT, &event).await
    }

    async fn create_if_absent(&self, kind: (&str, &str), object: &Value) -> Result<()> {
        match self.client.create(&Resource::v1(kind), object).await {
            Err(error) if error.code() != Some(409) => {
                Err(error.while_trying_to(&format!("create {} {}", kind.1, object.name())))
            }
            _ => Ok(()),
        }
    }

    /// Deletes one of this provisioner's volumes and its folder, once it is released and if its reclaim
    /// policy is Delete.
    async fn reclaim(&self, volume: &Value) -> Result<()> {
        let is_due = volume.annotation(PROVISIONED_BY) == Some(PROVISIONER)
            && volume["status"]["phase"] == "Released"
            && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
        if !is_due {
            return Ok(());
        }
        files::remove_dir_if_present(&folder_of(volume.name()))?;
        if volume.is_terminating() {
            return Ok(());
        }
        let deleted = self.client.delete(&Resource::v1(VOLUME), volume, None).await;
        deleted.map_err(cannot(format!("delete volume {}", volume.name())))
    }
}

/// Returns the reason why an empty folder cannot satisfy a claim with this spec, if there is one.
fn why_unsupported(spec: &Value) -> Option<&'static str> {
    if spec["volumeMode"] == "Block" {
        Some("the local cluster has no block volumes")
    } else if spec["dataSourceRef"].is_object() {
        // The API server copies `dataSource` into this field.
        Some("the local cluster cannot fill a volume from a data source")
    } else {
        None
    }
}

/// Returns the path of a volume's folder within the cluster's folder.
fn folder_of(volume: &str) -> PathBuf {
    Path::new("volumes").join(volume)
}
