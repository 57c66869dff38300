//! What a cloud does for a cluster: an address for each LoadBalancer Service, and a volume for each claim.
//!
//! A volume is a folder in the cluster's `volumes`, which every node mounts. So a claim binds at once, works with
//! every access mode, and follows its pod to any node. Its size is not enforced.

use std::{
    fs::{self, Permissions},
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

use crate::local::real::{addresses, addresses::Slot, cannot, node::root::VOLUMES};

pub(in crate::local::real) const PROVISIONER: &str = "kubesettle.dev/local";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const EVENT: (&str, &str) = ("", "Event");
const VOLUME: (&str, &str) = ("", "PersistentVolume");
/// A write that has failed is tried again after this long, if nothing changes sooner.
const RETRY: Duration = Duration::from_secs(5);

struct Controllers {
    client: Client,
    cache: Cache,
    nodes: StoreId,
    services: StoreId,
    claims: StoreId,
    volumes: StoreId,
    classes: StoreId,
}

/// Returns the addresses of the nodes, which stay current, and the controllers' work, which never ends.
pub(super) async fn start() -> Result<(watch::Receiver<Vec<Ipv4Addr>>, impl Future<Output = ()> + use<>)> {
    let client = Client::connect(&KubeconfigOptions::file("kubeconfig".into()), &Reporter::silent()).await?;
    client.slow_heartbeat();
    let mut cache = Cache::new(&client);
    let mut watch = |kind: (&str, &str)| cache.watch(Resource::v1(kind).in_namespace(""));
    let (nodes, services, claims) = (watch(kinds::NODE), watch(kinds::SERVICE), watch(kinds::CLAIM));
    let (volumes, classes) = (watch(VOLUME), watch(("storage.k8s.io", "StorageClass")));
    let mut controllers = Controllers { client, cache, nodes, services, claims, volumes, classes };
    let (addresses, receiver) = watch::channel(Vec::new());
    let work = async move {
        loop {
            let _changed_or_due = timeout(RETRY, controllers.cache.changed()).await;
            let concurrency_limit = controllers.cache[controllers.nodes].objects().filter_map(Slot::of);
            addresses.send_replace(concurrency_limit.map(Slot::address).collect());
            controllers.reconcile().await;
        }
    };
    Ok((receiver, work))
}

impl Controllers {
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

    /// A Service with a `loadBalancerClass`, or with an address already, is another controller's.
    async fn give_address(&self, service: &Value) -> Result<()> {
        let is_waiting = service["spec"]["type"] == "LoadBalancer"
            && service["spec"]["loadBalancerClass"].is_null()
            && service["status"]["loadBalancer"]["ingress"].items().is_empty();
        let Some(cluster_ip) = service["spec"]["clusterIP"].text().parse().ok().filter(|_| is_waiting) else {
            return Ok(());
        };
        let status = json!({"loadBalancer": {"ingress": [{"ip": addresses::load_balancer(cluster_ip)}]}});
        let written = self.client.patch_status(&Resource::v1(kinds::SERVICE), service, status).await;
        written.map(drop).map_err(cannot(format!("give service {} an address", service.name())))
    }

    async fn provision(&self, claim: &Value) -> Result<()> {
        let (spec, name) = (&claim["spec"], format!("pvc-{}", claim.uid()));
        // The controller manager sets this annotation when it wants a volume made.
        let is_waiting = claim.annotation("volume.kubernetes.io/storage-provisioner") == Some(PROVISIONER)
            && spec["volumeName"].text().is_empty()
            && self.cache[self.volumes].get("", &name).is_none();
        let class = self.cache[self.classes].get("", spec["storageClassName"].text());
        let Some(class) = class.filter(|_| is_waiting) else { return Ok(()) };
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

    /// Leaves the claim pending, with the event that provisioners use to say why.
    async fn refuse(&self, claim: &Value, reason: &str) -> Result<()> {
        let (namespace, now) = (claim.namespace(), format!("{:.0}", self.client.now()));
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

/// Why an empty folder would not be what a claim with this spec asks for.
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

fn folder_of(volume: &str) -> PathBuf {
    Path::new("volumes").join(volume)
}
