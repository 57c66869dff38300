//! One target of a waiter, and how far it has come.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
};

use settle_core::{GroupKind, ObjectId};
use settle_kube::{
    Discovery, Resource,
    cache::{Key, StoreId},
};

use crate::options::{KindRef, NameOrSelector, Target};

/// If more targets than this have the same kind and namespace, they share one watch.
const MAX_NAMED_WATCHES: usize = 4;

/// How far a target has come.
pub(super) enum TargetState {
    /// The cluster does not serve its kind. `was_served` says that it did earlier in this run.
    Unserved { was_served: bool },
    /// Its kind is being watched. For a selector, `selected` holds the objects that count.
    Watching { resource: Resource, store: StoreId, selected: BTreeSet<Key> },
    /// It names a category such as `all`, whose kinds are the targets at these positions. It stands only for the case that
    /// none of them has an object.
    Category { members: Range<usize> },
}

pub(super) struct FollowedTarget {
    pub(super) target: Target,
    pub(super) state: TargetState,
    pub(super) shares_watch: bool,
    /// The id under which the verdict on the target as a whole is kept. A selector has one only while it has no objects,
    /// or while they cannot be seen.
    pub(super) placeholder: Option<ObjectId>,
    /// The position of the category that it is a kind of.
    pub(super) category: Option<usize>,
}

impl FollowedTarget {
    /// Returns the targets to follow, in which each category is followed by its kinds.
    pub(super) fn all(targets: Vec<Target>, discovery: &Discovery) -> Vec<Self> {
        let group_of = |target: &Target| (target.kind.clone(), target.namespace.clone());
        let mut group_sizes: HashMap<(KindRef, String), usize> = HashMap::new();
        for target in &targets {
            *group_sizes.entry(group_of(target)).or_default() += 1;
        }
        let mut all = Vec::new();
        for target in targets {
            let members = match (&target.kind, &target.selection) {
                (KindRef::Unresolved(word), NameOrSelector::Selector(_)) => discovery.in_category(word),
                _ => Vec::new(),
            };
            let position = all.len();
            let mut followed = Self::new(target.clone());
            followed.shares_watch = group_sizes[&group_of(&target)] > MAX_NAMED_WATCHES;
            if !members.is_empty() {
                followed.state =
                    TargetState::Category { members: position + 1..position + 1 + members.len() };
            }
            all.push(followed);
            for resource in members {
                let kind = KindRef::Exact(resource.kind.clone(), resource.version.clone());
                all.push(Self { category: Some(position), ..Self::new(Target { kind, ..target.clone() }) });
            }
        }
        all
    }

    fn new(target: Target) -> Self {
        let state = TargetState::Unserved { was_served: false };
        Self { target, state, shares_watch: false, placeholder: None, category: None }
    }

    /// Returns true if it is a selector that is known to match nothing.
    pub(super) fn is_empty(&self) -> bool {
        self.placeholder.is_none()
            && matches!(&self.state, TargetState::Watching { selected, .. } if selected.is_empty())
    }

    pub(super) fn store(&self) -> Option<StoreId> {
        match &self.state {
            TargetState::Watching { store, .. } => Some(*store),
            TargetState::Unserved { .. } | TargetState::Category { .. } => None,
        }
    }

    pub(super) fn id_of(&self, (namespace, name): Key) -> ObjectId {
        let kind = match (&self.state, &self.target.kind) {
            (TargetState::Watching { resource, .. }, _) => resource.kind.clone(),
            (_, KindRef::Exact(kind, _)) => kind.clone(),
            (_, KindRef::Unresolved(word)) => GroupKind::parse(word),
        };
        ObjectId { kind, namespace, name }
    }
}
