//! Decides which of the machine's user and group ids a cluster's user namespace gets, and creates that
//! namespace.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use nix::{
    sched::{CloneFlags, unshare},
    unistd::{Uid, User, getegid, geteuid},
};
use settle_core::{Error, Result};

use super::{lookup, missing::Missing, programs};
use crate::local::nodes::real::error::cannot;

/// How many subordinate ids a user needs, since images use ids up to that of `nobody`.
const MIN_SUBORDINATE_IDS: u32 = 65535;

/// The id mappings of a user namespace. As in `/proc/PID/uid_map`, each range is the first id inside, the
/// first id outside, and the number of ids.
#[derive(Debug)]
pub(crate) struct IdMaps {
    users: Vec<[u32; 3]>,
    groups: Vec<[u32; 3]>,
}

impl IdMaps {
    /// Returns the mappings for the current user, or what the machine lacks for them. Root keeps every id as
    /// it is. Any other user becomes root, and their subordinate ids become the other ids.
    pub(crate) fn for_this_user() -> Result<Self, Vec<Missing>> {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let user = geteuid();
        let group = getegid();
        if user.is_root() {
            return Ok(Self {
                users: identity_map(&read("/proc/self/uid_map")),
                groups: identity_map(&read("/proc/self/gid_map")),
            });
        }
        let mut missing = Vec::new();
        if ["newuidmap", "newgidmap"].iter().any(|program| lookup::find(program).is_none()) {
            missing.push(Missing::new("newuidmap", programs::how_to_install("uidmap", "shadow-utils")));
        }
        let name = user_name(user);
        let owners = [name.clone(), user.to_string()];
        let subuid = read("/etc/subuid");
        let subgid = read("/etc/subgid");
        match (own_range(&subuid, &owners), own_range(&subgid, &owners)) {
            (Some(users), Some(groups)) if missing.is_empty() => {
                return Ok(Self {
                    users: vec![[0, user.as_raw(), 1], users],
                    groups: vec![[0, group.as_raw(), 1], groups],
                });
            }
            (Some(_), Some(_)) => {}
            _ => {
                let range = unused_range(&format!("{subuid}\n{subgid}"));
                missing.push(Missing::new(
                    format!("subordinate ids for {name}"),
                    format!("run `sudo usermod --add-subuids {range} --add-subgids {range} {name}`"),
                ));
            }
        }
        Err(missing)
    }

    /// Returns the highest id that exists in the namespace both as a user and as a group.
    pub(crate) fn highest_id(&self) -> u32 {
        let highest = |ranges: &[[u32; 3]]| ranges.iter().map(|[first, _, count]| first + (count - 1)).max();
        highest(&self.users).min(highest(&self.groups)).unwrap_or_default()
    }

    /// Moves this process, which must have one thread, into a new user namespace as its root.
    pub(crate) fn enter(&self) -> Result<()> {
        // Only a process outside the namespace may write its maps, so a shell is started first, and waits for
        // a signal to do that.
        const AS_ROOT: &str =
            r#"read -r _ && printf %s "$2" >"/proc/$1/uid_map" && printf %s "$3" >"/proc/$1/gid_map""#;
        const AS_USER: &str = r#"read -r _ && PATH=$PATH:/usr/bin && newuidmap "$1" $2 && newgidmap "$1" $3"#;
        let text = |ranges: &[[u32; 3]]| -> String {
            ranges.iter().map(|[inside, outside, count]| format!("{inside} {outside} {count}\n")).collect()
        };
        let mut mapper = Command::new("/bin/sh")
            .args(["-c", if geteuid().is_root() { AS_ROOT } else { AS_USER }, "settle"])
            .args([std::process::id().to_string(), text(&self.users), text(&self.groups)])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(cannot("run /bin/sh"))?;
        unshare(CloneFlags::CLONE_NEWUSER).map_err(cannot("make a user namespace"))?;
        if let Some(mut signal) = mapper.stdin.take() {
            signal.write_all(b"\n").map_err(cannot("map user ids"))?;
        }
        let output = mapper.wait_with_output().map_err(cannot("map user ids"))?;
        if !output.status.success() {
            let cause = String::from_utf8_lossy(&output.stderr);
            return Err(Error::failed(format!("cannot map user ids: {}", cause.trim())));
        }
        Ok(())
    }
}

/// Moves this process, which must have one thread, into a new user namespace with the current user's
/// [`IdMaps`].
pub(crate) fn enter_new_user_namespace() -> Result<()> {
    let maps = IdMaps::for_this_user()
        .map_err(|missing| Error::failed(format!("real nodes need {}", Missing::list(&missing))))?;
    maps.enter()
}

/// Returns the user's login name, or the numeric id if there is none.
fn user_name(user: Uid) -> String {
    User::from_uid(user).ok().flatten().map_or_else(|| user.to_string(), |user| user.name)
}

/// Returns the ranges that give every id in `own_map` the same number in a new namespace. The first id of
/// each range gets a line of its own, because runc takes a single line for all ids to mean that it has full
/// privileges.
fn identity_map(own_map: &str) -> Vec<[u32; 3]> {
    let ranges = |line: &str| {
        let numbers: Vec<u32> = line.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        let first = *numbers.first()?;
        let count = *numbers.get(2)?;
        Some([[first, first, 1], [first + 1, first + 1, count - 1]])
    };
    own_map.lines().filter_map(ranges).flatten().filter(|[_, _, count]| *count > 0).collect()
}

/// Parses `/etc/subuid` or `/etc/subgid` into the owner, first id and count of each line.
fn entries(file: &str) -> impl Iterator<Item = (&str, u32, u32)> {
    file.lines().filter_map(|line| {
        let mut fields = line.trim().split(':');
        Some((fields.next()?, fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
    })
}

/// Returns the first large enough range in `file` that belongs to one of `owners`, mapped to the ids from 1
/// up.
fn own_range(file: &str, owners: &[String]) -> Option<[u32; 3]> {
    entries(file)
        .find(|(owner, _, count)| *count >= MIN_SUBORDINATE_IDS && owners.iter().any(|name| name == owner))
        .map(|(_, first, count)| [1, first, count])
}

/// Returns a range of ids above all those in `file`, in the form that `usermod` takes.
fn unused_range(file: &str) -> String {
    let ends = entries(file).map(|(_, first, count)| u64::from(first) + u64::from(count));
    let first = ends.max().unwrap_or_default().max(100_000);
    format!("{first}-{}", first + u64::from(MIN_SUBORDINATE_IDS))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "# made by hand\nann:100000:1000\nbob:165536:65536\n1000:300000:65536\r\nann:x:y\n";

    #[test]
    fn a_range_counts_if_it_is_large_enough_and_owned_by_name_or_number() {
        assert_eq!(own_range(FILE, &["ann".into(), "1000".into()]), Some([1, 300_000, 65536]));
        assert_eq!(own_range(FILE, &["bob".into(), "1001".into()]), Some([1, 165_536, 65536]));
        assert_eq!(own_range(FILE, &["ann".into(), "1002".into()]), None);
    }

    #[test]
    fn the_suggested_range_overlaps_nobody_s() {
        assert_eq!(unused_range(FILE), "365536-431071");
        assert_eq!(unused_range(""), "100000-165535");
    }
}
