//! A small API server with its controllers: ConfigMaps, Deployments, Jobs and nodes in one namespace.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use settle_core::{Json, desired::Desired, event::Action};
use settle_kube::{
    ListQuery,
    write::{Outcome, Write, WriteMode},
};

/// A change to one object, as a watch would report it.
pub(super) struct Change {
    pub(super) object: Value,
    pub(super) is_deletion: bool,
}

/// The contents of etcd. Restoring a clone of it takes resource versions backwards, as a real restore does.
#[derive(Clone, Default)]
pub(super) struct Storage {
    /// The objects that a run is about, by name. No two of them have the same name.
    objects: BTreeMap<String, Value>,
    /// The pod of each Deployment and the lease of each node, by the name of its owner.
    owned: BTreeMap<String, Value>,
    version: u64,
}

#[derive(Default)]
pub(super) struct Cluster {
    pub(super) storage: Storage,
    /// The changes that the network has not picked up yet.
    pub(super) changes: Vec<Change>,
    uids: u64,
}

impl Cluster {
    pub(super) fn get(&self, name: &str) -> Option<&Value> {
        self.storage.objects.get(name)
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.storage.objects.keys().cloned().collect()
    }

    /// Returns the objects that a query selects, and the resource version of the list.
    pub(super) fn list(&self, query: &ListQuery) -> (Vec<Value>, String) {
        let items = self
            .storage
            .objects
            .values()
            .chain(self.storage.owned.values())
            .filter(|object| is_selected(object, query))
            .cloned();
        (items.collect(), self.storage.version.to_string())
    }

    /// Creates or replaces an object. An existing one keeps its status, which is then out of date.
    pub(super) fn put(&mut self, mut object: Value) -> Value {
        if let Some(live) = self.get(object.name()) {
            let has_new_spec = live["spec"] != object["spec"];
            object["metadata"]["generation"] =
                (live["metadata"]["generation"].int() + i64::from(has_new_spec)).into();
            object["metadata"]["uid"] = live.uid().into();
            object["status"] = live["status"].clone();
        } else {
            self.uids += 1;
            object["metadata"]["generation"] = 1.into();
            object["metadata"]["uid"] = self.uids.to_string().into();
        }
        self.commit(object, false)
    }

    pub(super) fn delete(&mut self, name: &str) {
        if let Some(object) = self.get(name).cloned() {
            self.commit(object, true);
        }
    }

    /// Answers one of the run's writes.
    pub(super) fn write(&mut self, Write { desired, mode, .. }: &Write) -> Outcome {
        let before = self.get(desired.body().name()).cloned();
        let action = match &before {
            Some(live) if desired.was_applied_to(live) => Action::Unchanged,
            Some(_) => Action::Updated,
            None => Action::Created,
        };
        let after = match &before {
            Some(live) if action == Action::Unchanged => live.clone(),
            _ if *mode == WriteMode::Inspect => body_to_send(desired, before.as_ref()),
            _ => self.put(body_to_send(desired, before.as_ref())),
        };
        Outcome {
            action,
            reason: String::new(),
            restart_cause: None,
            before,
            after,
            recreates: false,
            warnings: Vec::new(),
        }
    }

    /// Has an object's controller bring its status up to date, and say whether it works.
    pub(super) fn set_status(&mut self, name: &str, works: bool) {
        let Some(mut object) = self.get(name).cloned() else { return };
        let status = match object["kind"].text() {
            "Deployment" => json!({
                "observedGeneration": object["metadata"]["generation"],
                "replicas": 1,
                "updatedReplicas": 1,
                "availableReplicas": u8::from(works),
            }),
            "Node" => {
                json!({"conditions": [{"type": "Ready", "status": if works { "True" } else { "False" }}]})
            }
            "Job" if works => json!({"conditions": [{"type": "Complete", "status": "True"}]}),
            _ => return,
        };
        if object["status"] != status {
            self.put_owned(&object, works);
            object["status"] = status;
            self.commit(object, false);
        }
    }

    /// Returns true if an object exists and works. This is the oracle, so it shares no code with Settle's verdicts.
    pub(super) fn works(&self, name: &str) -> bool {
        let Some(object) = self.get(name) else { return false };
        let status = &object["status"];
        match object["kind"].text() {
            "Deployment" => {
                status["observedGeneration"] == object["metadata"]["generation"]
                    && status["availableReplicas"] == 1
            }
            "Node" | "Job" => status["conditions"][0]["status"] == "True",
            _ => true,
        }
    }

    /// Writes the pod of a Deployment or the lease of a node.
    fn put_owned(&mut self, owner: &Value, works: bool) {
        let name = owner.name();
        let mut object = match owner["kind"].text() {
            "Deployment" => pod_of(name, works),
            "Node" => {
                json!({"kind": "Lease", "metadata": {"name": name}, "spec": {"renewTime": "1970-01-01T00:00:00Z"}})
            }
            _ => return,
        };
        self.storage.version += 1;
        object["metadata"]["resourceVersion"] = self.storage.version.to_string().into();
        self.storage.owned.insert(name.into(), object.clone());
        self.changes.push(Change { object, is_deletion: false });
    }

    fn commit(&mut self, mut object: Value, is_deletion: bool) -> Value {
        self.storage.version += 1;
        object["metadata"]["resourceVersion"] = self.storage.version.to_string().into();
        if is_deletion {
            self.storage.objects.remove(object.name());
        } else {
            self.storage.objects.insert(object.name().into(), object.clone());
        }
        self.changes.push(Change { object: object.clone(), is_deletion });
        object
    }
}

/// Returns the one pod of the Deployment with this name.
pub(super) fn pod_of(name: &str, is_ready: bool) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{name}-abc"), "controller": true});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": format!("{name}-abc-1"),
            "namespace": "default",
            "labels": {"app": name, "pod-template-hash": "abc"},
            "ownerReferences": [owner],
        },
        "spec": {"restartPolicy": "Always"},
        "status": {"conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]},
    })
}

/// Returns true if a query selects an object. It understands one label and one name, which is all that a run asks for
/// of the kinds that exist here.
pub(super) fn is_selected(object: &Value, query: &ListQuery) -> bool {
    object["kind"] == *query.resource.kind.kind
        && query.labels.split_once('=').is_none_or(|(key, value)| object.label(key) == Some(value))
        && query.fields.split_once('=').is_none_or(|(_, name)| object.name() == name)
}

fn body_to_send(desired: &Desired, live: Option<&Value>) -> Value {
    desired.stamped(live).unwrap().0.into_owned()
}
