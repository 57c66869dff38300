//! Creates the cgroups of a node, which enforce its pods' resource limits.
//!
//! A node gets a cgroup of its own wherever the user may create one: under this process's cgroups with
//! version 1, and under the nearest delegated cgroup with version 2. Elsewhere the node runs without one, and
//! limits are accepted but not enforced.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};
use settle_core::Result;
use settle_io::files;

/// Where the cgroup hierarchies are mounted, on the machine and in a node.
pub(crate) const MOUNT_POINT: &str = "/sys/fs/cgroup";
/// The controllers without which the kubelet does not run.
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

/// The cgroups that a node runs in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Cgroups {
    /// The user may not create a cgroup.
    None,
    /// For each hierarchy of version 1, its mount point and the folder of the node's cgroup.
    V1(Vec<(PathBuf, PathBuf)>),
    /// The folder of the node's cgroup in the unified hierarchy.
    V2(PathBuf),
}

/// A mounted cgroup hierarchy, and the folder of this process's cgroup in it.
#[derive(Debug, PartialEq, Eq)]
struct Hierarchy {
    /// The hierarchy's controllers, separated by commas. It is empty for version 2.
    controllers: String,
    mount_point: PathBuf,
    own: PathBuf,
}

impl Cgroups {
    /// Decides where a node's cgroups of this name can go, without creating them.
    pub(crate) fn choose(name: &str) -> Self {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        Self::choose_among(&hierarchies(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo")), name)
    }

    fn choose_among(hierarchies: &[Hierarchy], name: &str) -> Self {
        let (unified, separate): (Vec<&Hierarchy>, Vec<&Hierarchy>) =
            hierarchies.iter().partition(|hierarchy| hierarchy.controllers.is_empty());
        let has = |controller: &&str| {
            separate.iter().any(|hierarchy| hierarchy.controllers.split(',').any(|name| name == *controller))
        };
        if CONTROLLERS.iter().all(has) && separate.iter().all(|hierarchy| is_writable(&hierarchy.own)) {
            let place = |hierarchy: &&Hierarchy| (hierarchy.mount_point.clone(), hierarchy.own.join(name));
            return Self::V1(separate.iter().map(place).collect());
        }
        let delegated = unified.first().and_then(|hierarchy| {
            let ancestors = hierarchy.own.ancestors();
            ancestors
                .take_while(|folder| folder.starts_with(&hierarchy.mount_point))
                .find(|folder| is_delegated(folder))
        });
        delegated.map_or(Self::None, |parent| Self::V2(parent.join(name)))
    }

    /// Returns the folder of each of the node's cgroups.
    pub(crate) fn folders(&self) -> Vec<PathBuf> {
        match self {
            Self::None => Vec::new(),
            Self::V1(places) => places.iter().map(|(_, folder)| folder.clone()).collect(),
            Self::V2(folder) => vec![folder.clone()],
        }
    }

    /// Creates the cgroups, and moves this process into them.
    pub(crate) fn join(&self) -> Result<()> {
        for folder in self.folders() {
            fs::create_dir_all(&folder).map_err(files::cannot("create", &folder))?;
            if matches!(self, Self::V1(_)) {
                inherit_cpuset(&folder).map_err(files::cannot("set up", &folder))?;
            }
            move_into(&folder)?;
        }
        Ok(())
    }

    /// Moves this process into a child cgroup, and enables all controllers for the node's children. It does
    /// nothing for version 1.
    ///
    /// With version 2, a cgroup that passes controllers to its children may hold no process itself. Call this
    /// once the node's cgroup has become the root of its cgroup namespace.
    pub(crate) fn make_room_for_pods(&self) -> Result<()> {
        let Self::V2(folder) = self else { return Ok(()) };
        let leaf = folder.join("init");
        fs::create_dir_all(&leaf).map_err(files::cannot("create", &leaf))?;
        move_into(&leaf)?;
        let available = fs::read_to_string(folder.join("cgroup.controllers")).unwrap_or_default();
        let additions: Vec<String> = available.split_whitespace().map(|name| format!("+{name}")).collect();
        let control = folder.join("cgroup.subtree_control");
        fs::write(&control, additions.join(" ")).map_err(files::cannot("write", &control))
    }
}

/// Removes a cgroup and all those below it. They must hold no process any more.
pub(crate) fn remove(folder: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove(&entry.path())?;
        }
    }
    fs::remove_dir(folder)
}

/// Moves this process into the cgroup at `folder`.
fn move_into(folder: &Path) -> Result<()> {
    fs::write(folder.join("cgroup.procs"), std::process::id().to_string())
        .map_err(files::cannot("join", folder))
}

/// Copies the parent's processors and memory nodes to a new cpuset of version 1, which starts with none and
/// accepts no process until it has some.
fn inherit_cpuset(folder: &Path) -> io::Result<()> {
    for setting in ["cpuset.cpus", "cpuset.mems"] {
        if let Ok(value) = fs::read(folder.with_file_name(setting)) {
            fs::write(folder.join(setting), value)?;
        }
    }
    Ok(())
}

/// Returns true if this user may create cgroups in `folder` and move processes there.
fn is_writable(folder: &Path) -> bool {
    access(folder, AccessFlags::W_OK).is_ok()
        && access(&folder.join("cgroup.procs"), AccessFlags::W_OK).is_ok()
}

/// Returns true if this user may write to a cgroup of version 2, and it passes all the needed controllers to
/// its children.
fn is_delegated(folder: &Path) -> bool {
    let handed_down = fs::read_to_string(folder.join("cgroup.subtree_control")).unwrap_or_default();
    is_writable(folder)
        && CONTROLLERS.iter().all(|name| handed_down.split_whitespace().any(|word| word == *name))
}

/// Finds this process's cgroup in each mounted hierarchy, from the text of `/proc/self/cgroup` and
/// `/proc/self/mountinfo`. See cgroups(7) and proc_pid_mountinfo(5).
fn hierarchies(memberships: &str, mounts: &str) -> Vec<Hierarchy> {
    let locate = |controllers: &str, cgroup: &str, mount: &str| {
        let (place, filesystem) = mount.split_once(" - ")?;
        let place: Vec<&str> = place.split(' ').collect();
        let filesystem: Vec<&str> = filesystem.split(' ').collect();
        let root = place.get(3)?;
        let mount_point = Path::new(place.get(4)?);
        let options: Vec<&str> = filesystem.get(2)?.split(',').collect();
        let is_this_hierarchy = match *filesystem.first()? {
            "cgroup2" => controllers.is_empty(),
            "cgroup" => controllers.split(',').all(|controller| options.contains(&controller)),
            _ => false,
        };
        let own = mount_point.join(Path::new(cgroup).strip_prefix(root).ok()?);
        (is_this_hierarchy && mount_point.starts_with(MOUNT_POINT)).then(|| Hierarchy {
            controllers: controllers.into(),
            mount_point: mount_point.into(),
            own,
        })
    };
    let hierarchy = |membership: &str| {
        let mut fields = membership.splitn(3, ':').skip(1);
        let controllers = fields.next()?;
        let cgroup = fields.next()?;
        mounts.lines().find_map(|mount| locate(controllers, cgroup, mount))
    };
    memberships.lines().filter_map(hierarchy).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_s_cgroup_is_found_at_the_root_of_its_mount() {
        let mounts = "\
            37 36 0:33 /docker/abc /sys/fs/cgroup/cpu,cpuacct rw shared:1 - cgroup cgroup rw,cpu,cpuacct\n\
            38 36 0:34 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory";
        let found = hierarchies("2:cpu,cpuacct:/docker/abc\n1:memory:/job\n0::/", mounts);
        let own: Vec<&Path> = found.iter().map(|hierarchy| hierarchy.own.as_path()).collect();
        assert_eq!(own, ["/sys/fs/cgroup/cpu,cpuacct", "/sys/fs/cgroup/memory/job"].map(Path::new));
    }

    #[test]
    fn version_2_uses_the_nearest_cgroup_that_hands_down_every_needed_controller() {
        let mount = tempfile::tempdir().unwrap();
        let cgroup = |path: &str, handed_down: &str| {
            let folder = mount.path().join(path);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("cgroup.procs"), "").unwrap();
            fs::write(folder.join("cgroup.subtree_control"), handed_down).unwrap();
            folder
        };
        cgroup("user/app", "memory pids");
        let own = cgroup("user/app/terminal", "");
        let hierarchy = [Hierarchy { controllers: String::new(), mount_point: mount.path().into(), own }];
        assert_eq!(Cgroups::choose_among(&hierarchy, "node"), Cgroups::None);

        let user = cgroup("user", "cpu memory pids\n");
        assert_eq!(Cgroups::choose_among(&hierarchy, "node"), Cgroups::V2(user.join("node")));
    }
}
