//! Edits objects at random, and compares what Settle has made of each with what `kubectl create` makes of its last manifest.
//!
//! A sequence is one object. Settle or kubectl creates it, and Settle then applies several edits. Many sequences share each
//! run. The differences that docs/concepts/applying.md lists are allowed for in two places: [`Sequence::edit`] and
//! [`comparable`].

mod kinds;

use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;
use serde_json::{Value, json};
use settle_core::Json;
use settle_testbed::{Cluster, rounds, seed};

use self::kinds::Kind;
use crate::SETTLE;

const SEQUENCES_PER_CLUSTER: usize = 250;
const EDITS: usize = 4;
const APPLY: &str = "apply -f in.json --name edited --no-wait";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Creator {
    Settle,
    Create,
    ClientSideApply,
    ServerSideApply,
}

struct Sequence<'a> {
    number: usize,
    kind: &'a Kind,
    creator: Creator,
    /// For each manifest so far, which option of each of the kind's knobs it has, if any.
    history: Vec<Vec<Option<usize>>>,
}

impl<'a> Sequence<'a> {
    fn new(number: usize, kinds: &'a [Kind], random: &mut Rng) -> Self {
        use Creator::*;
        let kind = &kinds[number % kinds.len()];
        let creator = [Settle, Create, ClientSideApply, ServerSideApply][number / kinds.len() % 4];
        let first = kind.knobs.iter().map(|knob| knob.choose(random)).collect();
        Self { number, kind, creator, history: vec![first] }
    }

    fn edit(&mut self, random: &mut Rng) {
        // A first manifest with less than the object has may be taken as an addition to it.
        let may_drop = self.history.len() > 1
            || self.kind.shows_when_whole()
            || matches!(self.creator, Creator::Settle | Creator::ClientSideApply);
        let mut choices = self.history.last().unwrap().clone();
        let share = random.f32();
        for (choice, knob) in choices.iter_mut().zip(&self.kind.knobs) {
            let next = knob.choose(random);
            if random.f32() < share && (next.is_some() || may_drop) {
                *choice = next;
            }
        }
        self.history.push(choices);
    }

    fn manifest(&self, prefix: &str) -> Value {
        self.kind.manifest(&format!("{prefix}-{}", self.number), self.history.last().unwrap())
    }

    fn story(&self) -> String {
        let manifests =
            self.history.iter().map(|choices| format!("\n  {}", self.kind.manifest("x", choices)));
        format!("sequence {}, from {:?}:{}", self.number, self.creator, manifests.collect::<String>())
    }
}

fn write<'a>(cluster: &Cluster, prefix: &str, sequences: impl IntoIterator<Item = &'a Sequence<'a>>) {
    let items: Vec<Value> = sequences.into_iter().map(|sequence| sequence.manifest(prefix)).collect();
    cluster.write("in.json", json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
}

/// Returns the fields of an object by their paths, without what the server allocates and the notes that tools keep.
fn comparable(object: &Value) -> BTreeSet<String> {
    fn flatten(path: String, value: &Value, fields: &mut BTreeSet<String>) {
        let items = value.items().iter().enumerate().map(|(index, item)| (index.to_string(), item));
        for (key, child) in value.fields().map(|(key, child)| (key.clone(), child)).chain(items) {
            flatten(format!("{path}.{key}"), child, fields);
        }
        let is_allocated = ["clusterIP", "clusterIPs.0", "odePort"].iter().any(|end| path.ends_with(end));
        match value {
            Value::Object(_) | Value::Array(_) => {}
            _ if is_allocated && value != "None" => drop(fields.insert(format!("{path} is allocated"))),
            _ => drop(fields.insert(format!("{path} = {value}").replace("fresh-", "edited-"))),
        }
    }
    const IGNORED: [&str; 11] = [
        ".status.",
        ".metadata.uid",
        ".metadata.resourceVersion",
        ".metadata.generation",
        ".metadata.creationTimestamp",
        ".metadata.labels.applyset.kubernetes.io/",
        ".metadata.annotations.kubesettle.dev/applied",
        ".metadata.annotations.kubesettle.dev/config",
        ".metadata.annotations.kubesettle.dev/selector-keys",
        ".metadata.annotations.deployment.kubernetes.io/revision",
        ".metadata.annotations.deprecated.daemonset.template.generation",
    ];
    let mut fields = BTreeSet::new();
    flatten(String::new(), object, &mut fields);
    fields.retain(|field| !IGNORED.iter().any(|ignored| field.starts_with(ignored)));
    fields
}

/// Describes each sequence whose object differs from a fresh one.
fn differences(cluster: &Cluster, sequences: &[Sequence]) -> Vec<String> {
    write(cluster, "fresh", sequences);
    let fresh = cluster.kubectl("create -f in.json --dry-run=server -o json");
    let fresh: Vec<Value> =
        serde_json::Deserializer::from_str(&fresh).into_iter().map(Result::unwrap).collect();
    assert_eq!(fresh.len(), sequences.len());
    let kinds: BTreeSet<&str> = fresh.iter().map(|object| object["kind"].text()).collect();
    let live = cluster.get(&Vec::from_iter(kinds).join(","));
    let live: HashMap<&str, &Value> =
        live["items"].items().iter().map(|object| (object.name(), object)).collect();

    let describe = |(sequence, fresh): (&Sequence, &Value)| {
        let edited = comparable(live[sequence.manifest("edited").name()]);
        let fresh = comparable(fresh);
        let extra: Vec<_> = edited.difference(&fresh).collect();
        let missing: Vec<_> = fresh.difference(&edited).collect();
        (edited != fresh).then(|| format!("has {extra:?} and lacks {missing:?} after {}", sequence.story()))
    };
    sequences.iter().zip(&fresh).filter_map(describe).collect()
}

#[test]
fn any_sequence_of_edits_ends_as_a_fresh_creation_would() {
    let kinds = kinds::all();
    let mut random = Rng::with_seed(seed(15));
    let numbers: Vec<usize> = (0..rounds(8 * kinds.len())).collect();
    for numbers in numbers.chunks(SEQUENCES_PER_CLUSTER) {
        let cluster = Cluster::fresh(SETTLE, "{pools: []}");
        cluster.write("setting.yaml", kinds::setting());
        cluster.settle("apply -f setting.yaml").exits(0);
        let mut sequences: Vec<_> =
            numbers.iter().map(|number| Sequence::new(*number, &kinds, &mut random)).collect();
        for (creator, command) in [
            (Creator::Create, "create"),
            (Creator::ClientSideApply, "apply"),
            (Creator::ServerSideApply, "apply --server-side"),
        ] {
            write(&cluster, "edited", sequences.iter().filter(|sequence| sequence.creator == creator));
            cluster.kubectl(&format!("{command} -f in.json"));
        }
        write(&cluster, "edited", sequences.iter().filter(|sequence| sequence.creator == Creator::Settle));
        cluster.settle(APPLY).exits(0);

        for _ in 0..EDITS {
            for sequence in &mut sequences {
                sequence.edit(&mut random);
            }
            write(&cluster, "edited", &sequences);
            let outcome = cluster.settle(APPLY);
            let named =
                sequences.iter().filter(|it| outcome.error().contains(&format!("edited-{} ", it.number)));
            let stories: Vec<String> = named.take(5).map(Sequence::story).collect();
            assert_eq!(outcome.code, Some(0), "{}\n{}", outcome.error(), stories.join("\n"));
            let differences = differences(&cluster, &sequences);
            assert!(differences.is_empty(), "{}", differences.join("\n"));
        }
        write(&cluster, "edited", &sequences);
        // This run may still replace a StatefulSet's outdated pod, since there is no node to schedule that on.
        cluster.settle(APPLY).exits(0).says(&format!(" {} unchanged", sequences.len()));
    }
}
