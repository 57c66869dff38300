//! From what a file asks for and what a provider sees, to the changes that are left, in order.
//!
//! The control plane comes first, then pools; what adds capacity comes before what takes it away. All that
//! cannot be done is refused here, before anything starts.

mod version;

use std::{collections::BTreeMap, fmt};

use serde_json::Value;

pub use self::version::Version;
use crate::{Error, Result};

/// How many minor versions a kubelet may be behind its API server.
const SKEW: u32 = 3;

/// The control plane or one pool, as wanted or as seen. What is wanted holds only what the user has set.
#[derive(Debug, Clone, Default)]
pub struct Part {
    /// Empty for the control plane.
    pub name: String,
    pub version: Option<Version>,
    pub settings: BTreeMap<String, Value>,
    /// The last operation on it has failed.
    pub is_broken: bool,
    /// Being broken, it may be removed and added anew if a fixed setting has changed.
    pub is_replaceable: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Shape {
    pub control_plane: Part,
    pub pools: Vec<Part>,
}

pub struct Planner {
    /// What a pool is called: `pool` or `host`.
    pub noun: &'static str,
    /// Settings that are fixed at creation, with all that is below them.
    pub immutable: &'static [&'static str],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChangeKind {
    Create,
    /// Processes that have stopped.
    Start,
    Provision,
    Repair,
    Upgrade,
    Update,
    Add,
    Remove,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterChange {
    pub kind: ChangeKind,
    pub noun: &'static str,
    /// Empty for the cluster itself.
    pub targets: Vec<String>,
    pub detail: String,
}

impl ClusterChange {
    pub fn new(
        verb: ChangeKind,
        noun: &'static str,
        targets: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            kind: verb,
            noun,
            targets: targets.into_iter().map(Into::into).collect(),
            detail: String::new(),
        }
    }

    pub fn of_cluster(verb: ChangeKind) -> Self {
        Self::new(verb, "", None::<String>)
    }

    fn with(self, detail: String) -> Self {
        Self { detail, ..self }
    }
}

impl fmt::Display for ClusterChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = match (&self.targets[..], self.noun) {
            ([], _) if self.kind == ChangeKind::Upgrade => "the control plane".into(),
            ([], _) => "the cluster".into(),
            (names, "") => names.join(", "),
            ([name], noun) => format!("{noun} {name}"),
            (names, noun) => format!("{noun}s {}", names.join(", ")),
        };
        write!(f, "{} {subject}{}", format!("{:?}", self.kind).to_lowercase(), self.detail)
    }
}

impl Planner {
    /// A pool that is `seen` and not `wanted` is removed.
    pub fn plan(&self, wanted: &Shape, seen: &Shape) -> Result<Vec<ClusterChange>> {
        let mut changes = self.compare(&wanted.control_plane, &seen.control_plane)?;
        let (mut upgrades, mut shrinkage) = (Vec::new(), Vec::new());
        let target = target(&wanted.control_plane, &seen.control_plane);
        let on = |verb: ChangeKind, pool: &Part| ClusterChange::new(verb, self.noun, [&pool.name]);
        for pool in &wanted.pools {
            let live = seen.pools.iter().find(|live| live.name == pool.name);
            self.check_skew(pool, live, target)?;
            match live {
                None => changes.push(on(ChangeKind::Add, pool)),
                Some(live)
                    if live.is_broken && live.is_replaceable && self.fixed_setting(pool, live).is_some() =>
                {
                    changes.extend([
                        on(ChangeKind::Remove, pool).with(", which has failed".into()),
                        on(ChangeKind::Add, pool),
                    ]);
                }
                Some(live) => {
                    let count = |pool: &Part| pool.settings.get("count").and_then(Value::as_u64);
                    for change in self.compare(pool, live)? {
                        match change.kind {
                            ChangeKind::Upgrade => upgrades.push(change),
                            _ if count(pool).is_some_and(|wanted| Some(wanted) < count(live)) => {
                                shrinkage.push(change)
                            }
                            _ => changes.push(change),
                        }
                    }
                }
            }
        }
        let unwanted =
            seen.pools.iter().filter(|live| wanted.pools.iter().all(|pool| pool.name != live.name));
        Ok(changes
            .into_iter()
            .chain(upgrades)
            .chain(shrinkage)
            .chain(unwanted.map(|pool| on(ChangeKind::Remove, pool)))
            .collect())
    }

    fn name(&self, part: &Part) -> String {
        if part.name.is_empty() { "the cluster".into() } else { format!("{} {}", self.noun, part.name) }
    }

    fn compare(&self, wanted: &Part, seen: &Part) -> Result<Vec<ClusterChange>> {
        if let Some(setting) = self.fixed_setting(wanted, seen) {
            return Err(Error::input(format!("`{setting}` of {} cannot be changed", self.name(wanted)))
                .hint(match wanted.name.as_str() {
                    "" => "put it back, or make a new cluster".into(),
                    _ => format!("put it back, or add another {} and remove this one", self.noun),
                }));
        }
        let on = |verb: ChangeKind| {
            ClusterChange::new(verb, self.noun, Some(&wanted.name).filter(|name| !name.is_empty()))
        };
        let mut changes = Vec::new();
        if let (Some(from), Some(to)) = (seen.version, wanted.version)
            && !from.satisfies(to)
        {
            self.check_step(wanted, from, to)?;
            changes.push(on(ChangeKind::Upgrade).with(format!(" from {from} to {to}")));
        }
        // Other values may be secret.
        let describe = |(name, to, from): (&str, &Value, &Value)| match (from, to) {
            (Value::Number(_), Value::Number(_)) => format!("{name} from {from} to {to}"),
            _ => name.into(),
        };
        let differing: Vec<String> = differences(wanted, seen).map(describe).collect();
        changes.extend(
            (!differing.is_empty())
                .then(|| on(ChangeKind::Update).with(format!(": {}", differing.join(", ")))),
        );
        changes.extend((seen.is_broken && changes.is_empty()).then(|| on(ChangeKind::Repair)));
        Ok(changes)
    }

    fn fixed_setting<'a>(&self, wanted: &'a Part, seen: &'a Part) -> Option<&'a str> {
        let is_fixed = |name: &&str| {
            self.immutable.iter().any(|fixed| {
                name.strip_prefix(fixed).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            })
        };
        differences(wanted, seen).map(|(name, ..)| name).find(is_fixed)
    }

    fn check_step(&self, part: &Part, from: Version, to: Version) -> Result<()> {
        let refuse =
            |why: &str| Error::input(format!("{} runs Kubernetes {from}, and {why}", self.name(part)));
        if from.is_beyond(to) {
            Err(refuse(&format!("cannot be downgraded to {to}"))
                .hint("put the version back, or make a new cluster"))
        } else if part.name.is_empty() && to.minor > from.minor.saturating_add(1) {
            Err(refuse(&format!("cannot skip a minor version on its way to {to}"))
                .hint(format!("upgrade to 1.{} first", from.minor + 1)))
        } else {
            Ok(())
        }
    }

    /// The control plane is upgraded first, so a pool must fit it both as it is and as it will be.
    fn check_skew(&self, wanted: &Part, seen: Option<&Part>, control_plane: Option<Version>) -> Result<()> {
        let Some(control_plane) = control_plane else { return Ok(()) };
        for version in wanted.version.into_iter().chain(seen.and_then(|seen| seen.version)) {
            let why = match version {
                _ if version.is_beyond(control_plane) && wanted.version == Some(version) => {
                    "newer than".into()
                }
                _ if control_plane.minor.saturating_sub(version.minor) > SKEW => {
                    format!("more than {SKEW} minor versions behind")
                }
                _ => continue,
            };
            return Err(Error::input(format!(
                "{} would run Kubernetes {version}, which is {why} the control plane's {control_plane}",
                self.name(wanted)
            )));
        }
        Ok(())
    }
}

/// The version that a part will have.
fn target(wanted: &Part, seen: &Part) -> Option<Version> {
    seen.version.filter(|seen| wanted.version.is_none_or(|wanted| seen.satisfies(wanted))).or(wanted.version)
}

/// Each setting's name, and its value as wanted and as seen.
fn differences<'a>(
    wanted: &'a Part,
    seen: &'a Part,
) -> impl Iterator<Item = (&'a str, &'a Value, &'a Value)> {
    let pairs = wanted
        .settings
        .iter()
        .map(|(name, value)| (name.as_str(), value, seen.settings.get(name).unwrap_or(&Value::Null)));
    pairs.filter(|(_, wanted, seen)| wanted != seen)
}

/// Whether etcd can lose a member, when it has this many, and this many of the others are healthy.
pub fn keeps_quorum(members: usize, healthy_others: usize, is_itself_healthy: bool) -> bool {
    let quorum = |members: usize| members / 2 + 1;
    healthy_others + usize::from(is_itself_healthy) >= quorum(members)
        && healthy_others >= quorum(members.saturating_sub(1))
}

#[cfg(test)]
mod tests;
