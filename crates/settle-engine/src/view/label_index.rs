//! Finds the objects of a store by their labels, so that a selector costs as much as it matches.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use settle_core::{Json, selector};
use settle_kube::cache::{Key, Store};

/// A label's key and value.
pub(crate) type Label = (String, String);

#[derive(Default)]
pub(super) struct LabelIndex {
    labels: BTreeMap<Key, Vec<Label>>,
    by_label: HashMap<Label, BTreeSet<Key>>,
}

impl LabelIndex {
    pub(super) fn of(store: &Store) -> Self {
        let mut index = Self::default();
        for key in store.keys() {
            index.update(store, key);
        }
        index
    }

    /// Takes in a change to one object, and returns the labels that it had or has now.
    pub(super) fn update(&mut self, store: &Store, key @ (namespace, name): &Key) -> Vec<Label> {
        let mut touched = self.labels.remove(key).unwrap_or_default();
        for label in &touched {
            if self.by_label.get_mut(label).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.by_label.remove(label);
            }
        }
        if let Some(object) = store.peek(namespace, name) {
            let labels = to_labels(&object["metadata"]["labels"]);
            for label in &labels {
                self.by_label.entry(label.clone()).or_default().insert(key.clone());
                if !touched.contains(label) {
                    touched.push(label.clone());
                }
            }
            self.labels.insert(key.clone(), labels);
        }
        touched
    }

    /// Returns the objects that a `LabelSelector` matches, and the rarest of the labels that it demands, if it demands any.
    /// Only a change to an object with that label can change the result.
    pub(super) fn select(&self, selector: &Value) -> (Vec<&Key>, Option<Label>) {
        let rarest = to_labels(&selector["matchLabels"])
            .into_iter()
            .min_by_key(|label| self.by_label.get(label).map_or(0, BTreeSet::len));
        let mut keys: Vec<&Key> = match &rarest {
            Some(label) => self.by_label.get(label).into_iter().flatten().collect(),
            None => self.labels.keys().collect(),
        };
        keys.retain(|key| {
            let labels = &self.labels[*key];
            let value_of = |wanted: &str| labels.iter().find(|(name, _)| name == wanted);
            selector::may_match(selector, |name| Some(value_of(name).map(|(_, value)| value.as_str())))
        });
        (keys, rarest)
    }
}

fn to_labels(map: &Value) -> Vec<Label> {
    map.fields().map(|(key, value)| (key.clone(), value.text().to_owned())).collect()
}
