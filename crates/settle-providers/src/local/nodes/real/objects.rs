//! Creates the objects that every cluster with real nodes starts with: the endpoints of the API server, the
//! DNS Service and the default StorageClass.

use serde_json::{Value, json};
use settle_core::{Json, Result, kinds};
use settle_kube::{Client, Resource};

use super::{
    addresses::{API_PORT, DNS_SERVICE, ROUTER},
    gateway::PROVISIONER,
};

/// Creates those of the objects that are missing. One that exists is left alone, since the user may have
/// changed it on purpose, for example to make another StorageClass the default.
pub(super) async fn create(client: &Client) -> Result<()> {
    let dns_ports = json!([{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53}]);
    let dns_service = json!({
        "metadata": {"namespace": "kube-system", "name": "kube-dns", "labels": {"k8s-app": "kube-dns"}},
        "spec": {"clusterIP": DNS_SERVICE, "ports": dns_ports},
    });
    let storage_class = json!({
        "metadata": {
            "name": "standard",
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        },
        "provisioner": PROVISIONER,
    });
    for (kind, object) in [
        (
            kinds::ENDPOINT_SLICE,
            served_by_the_router("default", "kubernetes", json!([{"name": "https", "port": API_PORT}])),
        ),
        (kinds::SERVICE, dns_service),
        (kinds::ENDPOINT_SLICE, served_by_the_router("kube-system", "kube-dns", dns_ports)),
        (("storage.k8s.io", "StorageClass"), storage_class),
    ] {
        let resource = Resource::v1(kind);
        let creation = async {
            if client.get(&resource, object.namespace(), object.name()).await?.is_none() {
                client.create(&resource, &object).await?;
            }
            Ok(())
        };
        let doing = format!("create {} {}", kind.1, object.name());
        creation.await.map_err(|error: settle_kube::ApiError| error.while_trying_to(&doing))?;
    }
    Ok(())
}

/// Returns an EndpointSlice that sends the traffic of `service` to the router's address.
fn served_by_the_router(namespace: &str, service: &str, ports: Value) -> Value {
    json!({
        "metadata": {
            "namespace": namespace,
            "name": service,
            "labels": {"kubernetes.io/service-name": service},
        },
        "addressType": "IPv4",
        "endpoints": [{"addresses": [ROUTER], "conditions": {"ready": true}}],
        "ports": ports,
    })
}
