//! The user namespace of a cluster: which of the machine's user and group ids it gets, and how to enter it.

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

use super::{Missing, programs};
use crate::local::real::cannot;

/// Images use ids up to that of `nobody`.
const NEEDED: u32 = 65535;

/// Each map is a list of ranges: the first id inside, the first id outside, and how many there are.
#[derive(Debug)]
pub(in crate::local::real) struct IdMaps {
    users: Vec<[u32; 3]>,
    groups: Vec<[u32; 3]>,
}

impl IdMaps {
    /// Root keeps every id as it is. Any other user becomes root, and their subordinate ids become the rest.
    pub(in crate::local::real) fn for_this_user() -> Result<Self, Vec<Missing>> {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let (user, group) = (geteuid(), getegid());
        if user.is_root() {
            let (users, groups) = (read("/proc/self/uid_map"), read("/proc/self/gid_map"));
            return Ok(Self { users: unchanged(&users), groups: unchanged(&groups) });
        }
        let mut missing = Vec::new();
        if ["newuidmap", "newgidmap"].iter().any(|program| programs::find(program).is_none()) {
            missing.push(Missing::new("newuidmap", programs::how_to_install("uidmap", "shadow-utils")));
        }
        let name = user_name(user);
        let owners = [name.clone(), user.to_string()];
        let (subuid, subgid) = (read("/etc/subuid"), read("/etc/subgid"));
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

    /// The highest id that exists in the namespace both as a user and as a group.
    pub(in crate::local::real) fn highest_id(&self) -> u32 {
        let highest = |ranges: &[[u32; 3]]| ranges.iter().map(|[first, _, count]| first + (count - 1)).max();
        highest(&self.users).min(highest(&self.groups)).unwrap_or_default()
    }

    /// Moves this process, which must have one thread, into a new user namespace as its root.
    pub(in crate::local::real) fn enter(&self) -> Result<()> {
        // Only a process that stays outside the namespace may write its maps.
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

fn user_name(user: Uid) -> String {
    User::from_uid(user).ok().flatten().map_or_else(|| user.to_string(), |user| user.name)
}

/// The map that gives every id of this process's own namespace the same number in a new one. The first id of a
/// range gets a line of its own, because runc takes one line for all ids to mean that it has full privileges.
fn unchanged(own_map: &str) -> Vec<[u32; 3]> {
    let ranges = |line: &str| {
        let numbers: Vec<u32> = line.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        let (first, count) = (*numbers.first()?, *numbers.get(2)?);
        Some([[first, first, 1], [first + 1, first + 1, count - 1]])
    };
    own_map.lines().filter_map(ranges).flatten().filter(|[_, _, count]| *count > 0).collect()
}

/// The owner, first id and count of each line of `/etc/subuid` or `/etc/subgid`.
fn entries(file: &str) -> impl Iterator<Item = (&str, u32, u32)> {
    file.lines().filter_map(|line| {
        let mut fields = line.trim().split(':');
        Some((fields.next()?, fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
    })
}

fn own_range(file: &str, owners: &[String]) -> Option<[u32; 3]> {
    entries(file)
        .find(|(owner, _, count)| *count >= NEEDED && owners.iter().any(|name| name == owner))
        .map(|(_, first, count)| [1, first, count])
}

fn unused_range(file: &str) -> String {
    let ends = entries(file).map(|(_, first, count)| u64::from(first) + u64::from(count));
    let first = ends.max().unwrap_or_default().max(100_000);
    format!("{first}-{}", first + u64::from(NEEDED))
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
