//! Puts the guard before random clusters, and carries its decisions out with a model of the garbage collector that shares
//! no code with it.

use std::collections::{BTreeSet, HashSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::{
    event::Reporter,
    manifest,
    owner_label::{OwnerLabel, PART_OF},
};

const NAMESPACES: usize = 3;
const CRDS: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Role {
    /// It is a member that is in the run's input.
    InInput,
    /// It is a member of an addon that the run leaves out.
    OfOtherAddon,
    /// It is a member that has left the input.
    Dropped,
    /// It has left the input, and Settle had only added fields to it.
    DroppedShared,
    /// It has left the input, and another set has adopted it since.
    DroppedAdopted,
    OfOtherSet,
    OfHelm,
    MadeByHand,
    MadeByController,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Namespace,
    Crd,
    ConfigMap,
    Claim,
    /// A Deployment whose pods read the ConfigMap with this index.
    Reader(usize),
    /// A resource of the CRD with this index.
    Widget(usize),
}

/// One object. Its index in the world is its name and its UID.
#[derive(Debug)]
struct Thing {
    kind: Kind,
    role: Role,
    namespace: Option<usize>,
    owners: Vec<usize>,
    is_marked: bool,
}

impl Thing {
    fn is_candidate(&self) -> bool {
        matches!(self.role, Role::Dropped | Role::DroppedShared | Role::DroppedAdopted)
    }

    /// What a controller has made is meant to go with its owner, and so is what a person has given an owner.
    fn may_be_lost(&self) -> bool {
        let is_expendable = match self.role {
            Role::Dropped | Role::MadeByController => true,
            Role::MadeByHand => !self.owners.is_empty(),
            _ => false,
        };
        is_expendable && !self.is_marked
    }
}

fn random_world(random: &mut Rng) -> Vec<Thing> {
    use Role::*;
    let others = [
        InInput,
        OfOtherAddon,
        DroppedShared,
        DroppedAdopted,
        OfOtherSet,
        OfHelm,
        MadeByHand,
        MadeByController,
    ];
    let share_dropped = random.f32();
    let mut world: Vec<Thing> = Vec::new();
    for index in 0..random.usize(8..24) {
        let config = random
            .choice(0..index.max(1))
            .filter(|at| world.get(*at).is_some_and(|it| it.kind == Kind::ConfigMap));
        let kind = match (random.u8(..6), config) {
            _ if index < NAMESPACES => Kind::Namespace,
            _ if index < NAMESPACES + CRDS => Kind::Crd,
            (0..3, Some(config)) => Kind::Reader(config),
            (3, _) => Kind::Claim,
            (4, _) => Kind::Widget(NAMESPACES + random.usize(..CRDS)),
            _ => Kind::ConfigMap,
        };
        let namespace = match kind {
            Kind::Namespace | Kind::Crd => None,
            Kind::Reader(config) => world[config].namespace,
            _ => Some(random.usize(..NAMESPACES)),
        };
        let role = if random.f32() < share_dropped { Dropped } else { random.choice(others).unwrap() };
        world.push(Thing { kind, role, namespace, owners: Vec::new(), is_marked: random.u8(..12) == 0 });
    }
    for _ in 0..random.usize(..world.len()) {
        let [dependent, owner] = [(); 2].map(|()| random.usize(..world.len()));
        let is_in_reach = [None, world[dependent].namespace].contains(&world[owner].namespace);
        if dependent != owner && is_in_reach {
            world[dependent].owners.push(owner);
        }
    }
    world
}

fn live(index: usize, thing: &Thing) -> Value {
    let mut object = match thing.kind {
        Kind::Namespace => json!({"apiVersion": "v1", "kind": "Namespace"}),
        Kind::ConfigMap => json!({"apiVersion": "v1", "kind": "ConfigMap"}),
        Kind::Claim => json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim"}),
        Kind::Widget(crd) => json!({"apiVersion": format!("g{crd}.test/v1"), "kind": "Widget"}),
        Kind::Crd => json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "spec": {"group": format!("g{index}.test"), "names": {"kind": "Widget"}},
        }),
        Kind::Reader(config) => json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "spec": {"template": {"spec": {"volumes": [{"configMap": {"name": format!("n{config}")}}]}}},
        }),
    };
    let (manager, set) = match thing.role {
        Role::OfOtherSet | Role::DroppedAdopted => ("settle", Some("theirs")),
        Role::OfHelm => ("helm", None),
        Role::MadeByHand => ("kubectl-create", None),
        Role::MadeByController => ("operator", None),
        _ => ("settle", Some("ours")),
    };
    let operation = if manager == "settle" { "Apply" } else { "Update" };
    let owners: Vec<Value> = thing.owners.iter().map(|owner| json!({"uid": owner.to_string()})).collect();
    let metadata = &mut object["metadata"];
    *metadata = json!({
        "name": format!("n{index}"),
        "uid": index.to_string(),
        "ownerReferences": owners,
        "managedFields": [{"manager": manager, "operation": operation, "fieldsV1": {"f:metadata": {}}}],
    });
    if let Some(namespace) = thing.namespace {
        metadata["namespace"] = format!("n{namespace}").into();
    }
    if let Some(set) = set {
        metadata["labels"][PART_OF] = set.into();
    }
    for (is_set, key, value) in [
        (thing.is_marked, "helm.sh/resource-policy", "keep"),
        (thing.role == Role::OfHelm, "meta.helm.sh/release-name", "theirs"),
        (thing.role == Role::DroppedShared, "kubesettle.dev/shared", "{}"),
    ] {
        if is_set {
            metadata["annotations"][key] = value.into();
        }
    }
    object
}

fn options(world: &[Thing], delete_data: bool) -> PruneOptions {
    let mut wanted = Wanted::default();
    for (index, thing) in world.iter().enumerate() {
        let text = live(index, thing).to_string();
        let decode = || manifest::decode("t", text.as_bytes(), &Reporter::silent()).unwrap().remove(0);
        match thing.role {
            Role::InInput => wanted.add_manifest(&decode()),
            Role::OfOtherAddon => wanted.add_id(&decode().id),
            _ => {}
        }
    }
    let owner_label = OwnerLabel { key: PART_OF, value: "ours".into() };
    PruneOptions {
        owner_label,
        delete_data,
        is_rollback: false,
        wanted,
        user: None,
        temporary: HashSet::new(),
        releases: HashSet::new(),
        named: HashSet::new(),
        promised_to_stay: HashSet::new(),
        given_up: Default::default(),
    }
}

/// Adds to `gone` whatever Kubernetes would delete along with it, if the owners for which `is_counted` holds were all.
fn collect_garbage(world: &[Thing], gone: &mut BTreeSet<usize>, is_counted: fn(&Thing) -> bool) {
    let goes = |thing: &Thing, gone: &BTreeSet<usize>| {
        thing.namespace.is_some_and(|namespace| gone.contains(&namespace))
            || matches!(thing.kind, Kind::Widget(crd) if gone.contains(&crd))
            || (thing.owners.iter().any(|owner| gone.contains(owner))
                && thing.owners.iter().all(|owner| gone.contains(owner) || !is_counted(&world[*owner])))
    };
    while let Some(next) = (0..world.len()).find(|index| !gone.contains(index) && goes(&world[*index], gone))
    {
        gone.insert(next);
    }
}

/// Prunes stage by stage, as the engine does. Returns what was deleted, and all that is gone.
fn prune(world: &[Thing], options: &PruneOptions) -> (BTreeSet<usize>, BTreeSet<usize>) {
    let mut deleted = BTreeSet::new();
    let mut gone = BTreeSet::new();
    loop {
        let existing = || world.iter().enumerate().filter(|(index, _)| !gone.contains(index));
        let neighbours: Vec<_> =
            existing().map(|(index, it)| Neighbour::of(&live(index, it), options)).collect();
        let (indices, candidates): (Vec<usize>, Vec<Value>) = existing()
            .filter(|(_, it)| it.is_candidate())
            .map(|(index, it)| (index, live(index, it)))
            .unzip();
        let gone_uids = gone.iter().map(usize::to_string).collect();
        let decisions = decide(&candidates, &neighbours, &gone_uids, options).decisions;
        let going = || (0..candidates.len()).filter(|at| decisions[*at] == PruneDecision::Delete);
        let Some(stage) = going().map(|at| rank(&candidates[at])).min() else { return (deleted, gone) };
        deleted.extend(going().filter(|at| rank(&candidates[*at]) == stage).map(|at| indices[at]));
        gone.extend(&deleted);
        collect_garbage(world, &mut gone, |_| true);
    }
}

/// Says what is wrong if exactly these objects are `gone`.
fn harm(world: &[Thing], gone: &BTreeSet<usize>, delete_data: bool) -> Option<String> {
    world.iter().enumerate().find_map(|(index, thing)| match thing.kind {
        Kind::Reader(config) if !gone.contains(&index) && gone.contains(&config) => {
            Some(format!("{index} has lost its config"))
        }
        _ if !gone.contains(&index) => None,
        Kind::Namespace | Kind::Crd | Kind::Claim if !delete_data => {
            Some(format!("the data of {index} is lost"))
        }
        _ => (!thing.may_be_lost()).then(|| format!("{index} is lost")),
    })
}

#[test]
fn no_deletion_or_cascade_takes_anything_wanted_or_foreign_and_nothing_harmless_is_left() {
    let mut deletions = 0;
    let mut cascades = 0;
    let mut refusals = 0;
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let world = random_world(&mut random);
        let delete_data = random.bool();
        let (deleted, gone) = prune(&world, &options(&world, delete_data));
        let story =
            || format!("seed {seed}: deleted {deleted:?} of {:?}", Vec::from_iter(world.iter().enumerate()));

        assert!(deleted.iter().all(|index| world[*index].role == Role::Dropped), "{}", story());
        assert_eq!(harm(&world, &gone, delete_data), None, "{}", story());
        for left in
            (0..world.len()).filter(|index| world[*index].role == Role::Dropped && !gone.contains(index))
        {
            let does_harm = |is_counted| {
                let mut would_be_gone = &gone | &BTreeSet::from([left]);
                collect_garbage(&world, &mut would_be_gone, is_counted);
                harm(&world, &would_be_gone, delete_data).is_some()
            };
            // If an object that must stay has several owners, the guard may keep them all.
            assert!(does_harm(|_| true) || does_harm(|_| false), "{left} has leaked; {}", story());
            refusals += usize::from(delete_data && !world[left].is_marked);
        }
        deletions += deleted.len();
        cascades += gone.len() - deleted.len();
    }
    assert!(deletions.min(cascades).min(refusals) > 200, "{deletions} {cascades} {refusals}");
}
