//! Compares the cluster that a file asks for with the one that a provider sees, and lists the changes between them.
//!
//! The control plane comes first and then the pools, and changes that add capacity come before those that
//! take it away. Whatever cannot be done is refused here, before anything starts.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    change::{ChangeKind, ClusterChange},
    version::Version,
};
use crate::{Error, Result};

/// How many minor versions a kubelet may be behind its API server.
const MAX_SKEW: u32 = 3;

/// The control plane or one pool, as the file wants it or as the provider sees it. A wanted part holds only
/// what the user has set.
#[derive(Debug, Clone, Default)]
pub struct ClusterPart {
    /// This is empty for the control plane.
    pub name: String,
    pub version: Option<Version>,
    /// The provider's settings by name. A dot in a name separates the levels of a nested setting.
    pub settings: BTreeMap<String, Value>,
    /// Whether the last operation on it has failed.
    pub is_broken: bool,
    /// Whether it may be removed and added again if it is broken and an immutable setting has changed.
    pub is_replaceable: bool,
}

/// A whole cluster, as the file wants it or as the provider sees it.
#[derive(Debug, Clone, Default)]
pub struct ClusterShape {
    pub control_plane: ClusterPart,
    pub pools: Vec<ClusterPart>,
}

/// Lists the changes between two [`ClusterShape`]s, by one provider's rules.
pub struct Planner {
    /// What the provider calls a pool in messages: `pool` or `host`.
    pub noun: &'static str,
    /// The settings that cannot change after creation. Each includes the settings nested under it.
    pub immutable: &'static [&'static str],
}

impl Planner {
    /// Returns the changes that turn `seen` into `wanted`, in the order in which to make them. A pool that is
    /// seen but not wanted is removed.
    pub fn plan(&self, wanted: &ClusterShape, seen: &ClusterShape) -> Result<Vec<ClusterChange>> {
        let mut changes = self.compare(&wanted.control_plane, &seen.control_plane)?;
        let mut upgrades = Vec::new();
        let mut scale_downs = Vec::new();
        let control_plane_version = resulting_version(&wanted.control_plane, &seen.control_plane);
        let change_of =
            |kind: ChangeKind, pool: &ClusterPart| ClusterChange::new(kind, self.noun, [&pool.name]);
        let count = |pool: &ClusterPart| pool.settings.get("count").and_then(Value::as_u64);
        for pool in &wanted.pools {
            let live = seen.pools.iter().find(|live| live.name == pool.name);
            self.check_skew(pool, live, control_plane_version)?;
            let Some(live) = live else {
                changes.push(change_of(ChangeKind::Add, pool));
                continue;
            };
            if live.is_broken && live.is_replaceable && self.changed_immutable_setting(pool, live).is_some() {
                changes.push(change_of(ChangeKind::Remove, pool).with_detail(", which has failed".into()));
                changes.push(change_of(ChangeKind::Add, pool));
                continue;
            }
            let shrinks = matches!((count(pool), count(live)), (Some(wanted), Some(seen)) if wanted < seen);
            for change in self.compare(pool, live)? {
                match change.kind {
                    ChangeKind::Upgrade => upgrades.push(change),
                    _ if shrinks => scale_downs.push(change),
                    _ => changes.push(change),
                }
            }
        }
        changes.extend(upgrades);
        changes.extend(scale_downs);
        for live in &seen.pools {
            if wanted.pools.iter().all(|pool| pool.name != live.name) {
                changes.push(change_of(ChangeKind::Remove, live));
            }
        }
        Ok(changes)
    }

    /// Returns what messages call this part.
    fn name(&self, part: &ClusterPart) -> String {
        if part.name.is_empty() { "the cluster".into() } else { format!("{} {}", self.noun, part.name) }
    }

    /// Returns the changes that one part needs, or an error if it cannot be changed in that way.
    fn compare(&self, wanted: &ClusterPart, seen: &ClusterPart) -> Result<Vec<ClusterChange>> {
        if let Some(setting) = self.changed_immutable_setting(wanted, seen) {
            return Err(Error::input(format!("`{setting}` of {} cannot be changed", self.name(wanted)))
                .hint(match wanted.name.as_str() {
                    "" => "put it back, or make a new cluster".into(),
                    _ => format!("put it back, or add another {} and remove this one", self.noun),
                }));
        }
        let change_of = |kind: ChangeKind| {
            ClusterChange::new(kind, self.noun, Some(&wanted.name).filter(|name| !name.is_empty()))
        };
        let mut changes = Vec::new();
        if let (Some(from), Some(to)) = (seen.version, wanted.version)
            && !from.satisfies(to)
        {
            self.check_upgrade(wanted, from, to)?;
            changes.push(change_of(ChangeKind::Upgrade).with_detail(format!(" from {from} to {to}")));
        }
        // Only numbers are shown, since other values may be secret.
        let describe = |(name, to, from): (&str, &Value, &Value)| match (from, to) {
            (Value::Number(_), Value::Number(_)) => format!("{name} from {from} to {to}"),
            _ => name.into(),
        };
        let differing: Vec<String> = differences(wanted, seen).map(describe).collect();
        if !differing.is_empty() {
            changes.push(change_of(ChangeKind::Update).with_detail(format!(": {}", differing.join(", "))));
        }
        if seen.is_broken && changes.is_empty() {
            changes.push(change_of(ChangeKind::Repair));
        }
        Ok(changes)
    }

    /// Returns the name of an immutable setting that differs, if there is one.
    fn changed_immutable_setting<'a>(
        &self,
        wanted: &'a ClusterPart,
        seen: &'a ClusterPart,
    ) -> Option<&'a str> {
        let is_immutable = |name: &&str| {
            self.immutable.iter().any(|immutable| {
                name.strip_prefix(immutable).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            })
        };
        differences(wanted, seen).map(|(name, ..)| name).find(is_immutable)
    }

    /// Refuses a downgrade, and an upgrade of the control plane that skips a minor version.
    fn check_upgrade(&self, part: &ClusterPart, from: Version, to: Version) -> Result<()> {
        let refuse =
            |why: &str| Error::input(format!("{} runs Kubernetes {from}, and {why}", self.name(part)));
        if from.is_newer_than(to) {
            Err(refuse(&format!("cannot be downgraded to {to}"))
                .hint("put the version back, or make a new cluster"))
        } else if part.name.is_empty() && to.minor > from.minor.saturating_add(1) {
            Err(refuse(&format!("cannot skip a minor version on its way to {to}"))
                .hint(format!("upgrade to 1.{} first", from.minor + 1)))
        } else {
            Ok(())
        }
    }

    /// Checks a pool against Kubernetes' version skew policy. The control plane is upgraded first, so its new
    /// version must suit the pool both as it is and as it will be.
    fn check_skew(
        &self,
        wanted: &ClusterPart,
        seen: Option<&ClusterPart>,
        control_plane: Option<Version>,
    ) -> Result<()> {
        let Some(control_plane) = control_plane else { return Ok(()) };
        for version in wanted.version.into_iter().chain(seen.and_then(|seen| seen.version)) {
            let why = match version {
                _ if version.is_newer_than(control_plane) && wanted.version == Some(version) => {
                    "newer than".into()
                }
                _ if control_plane.minor.saturating_sub(version.minor) > MAX_SKEW => {
                    format!("more than {MAX_SKEW} minor versions behind")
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

/// Returns the version that a part will have once the changes are made.
fn resulting_version(wanted: &ClusterPart, seen: &ClusterPart) -> Option<Version> {
    seen.version.filter(|seen| wanted.version.is_none_or(|wanted| seen.satisfies(wanted))).or(wanted.version)
}

/// Returns the name, the wanted value and the seen value of each wanted setting that differs.
fn differences<'a>(
    wanted: &'a ClusterPart,
    seen: &'a ClusterPart,
) -> impl Iterator<Item = (&'a str, &'a Value, &'a Value)> {
    let pairs = wanted
        .settings
        .iter()
        .map(|(name, value)| (name.as_str(), value, seen.settings.get(name).unwrap_or(&Value::Null)));
    pairs.filter(|(_, wanted, seen)| wanted != seen)
}
