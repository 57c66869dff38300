//! Keeps an upgrade of Settle from changing an object whose manifest has not changed.
//!
//! kubectl ends the last line of a file with a line break, even if the file does not. Settle's first release did not. That
//! line break may be part of a value, so adding it could restart pods. It is therefore left out for as long as the object is
//! what such a reading made of it.

use settle_core::{
    Json,
    desired::{DIGEST_ANNOTATION, Desired, OwnerLabel},
    inventory::Set,
    plan::Addon,
};
use settle_kube::{Client, Discovery, Lookup};

pub(crate) async fn keep_former_readings(
    client: &Client,
    discovery: &Discovery,
    set: Option<&Set>,
    addons: &mut [Addon],
) {
    let owner_label = set.map_or_else(OwnerLabel::unnamed, Set::owner_label);
    for Addon { namespace: default_namespace, objects, .. } in addons {
        for object in objects {
            let Some(former) = object.as_formerly_read() else { continue };
            let Lookup::Served(resource) = discovery.find(&object.id.kind, Some(object.version())) else {
                continue;
            };
            let namespace = match object.id.namespace.as_str() {
                _ if !resource.namespaced => "",
                "" => default_namespace,
                own => own,
            };
            // If the object cannot be read, its write will say why.
            let live =
                client.get(resource, namespace, &object.id.name).await.ok().flatten().unwrap_or_default();
            if live.annotation(DIGEST_ANNOTATION)
                == Some(Desired::new(&former, namespace, &owner_label).digest())
            {
                *object = former;
            }
        }
    }
}
