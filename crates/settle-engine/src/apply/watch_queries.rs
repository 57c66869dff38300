//! Chooses the watches that cover the objects of a plan.

use std::collections::HashMap;

use settle_core::{GroupKind, ObjectId, desired::OwnerLabel, plan::Plan};
use settle_kube::{ListQuery, Resource};

/// A kind that the input uses in more namespaces than this gets one watch across all namespaces.
const MAX_NAMESPACED_WATCHES: usize = 4;

pub(crate) struct WatchQueries {
    /// For each kind, how many of its objects each namespace has.
    counts: HashMap<GroupKind, HashMap<String, usize>>,
    /// The label selector for the set's objects.
    selector: String,
}

impl WatchQueries {
    pub(crate) fn new(plan: &Plan, owner_label: &OwnerLabel) -> Self {
        let mut counts: HashMap<GroupKind, HashMap<String, usize>> = HashMap::new();
        for id in plan.objects.iter().map(|object| &object.id) {
            *counts.entry(id.kind.clone()).or_default().entry(id.namespace.clone()).or_default() += 1;
        }
        Self { counts, selector: owner_label.selector() }
    }

    /// Returns the query whose watch covers one object of the plan.
    pub(crate) fn for_object(&self, id: &ObjectId, resource: &Resource) -> ListQuery {
        let counts = &self.counts[&id.kind];
        let query = if counts.len() > MAX_NAMESPACED_WATCHES {
            resource.in_namespace("")
        } else if counts.get(&id.namespace) == Some(&1) {
            // To match a label, the server reads every object of the kind. With a name, it reads only one.
            resource.in_namespace(&id.namespace).named(&id.name)
        } else {
            resource.in_namespace(&id.namespace)
        };
        query.with_labels(&self.selector)
    }
}
