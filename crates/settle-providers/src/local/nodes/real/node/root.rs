//! Builds a node's root filesystem: a folder of its own, with the machine's `/usr` and the node's programs
//! mounted into it read-only. A `hostPath` volume therefore lies on the node's disk, and never shows the
//! user's files.

use std::{
    fs,
    fs::{File, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
    sys::{
        stat::{Mode, umask},
        statvfs::{FsFlags, statvfs},
    },
    unistd::pivot_root,
};
use settle_core::Result;
use settle_io::files;

use super::{settings, settings::Settings};
use crate::local::nodes::real::{
    error::cannot,
    machine::{cgroups, cgroups::Cgroups, programs},
    run_files::INNER_KUBECONFIG,
    task::{COMMAND, Task},
};

/// The folder inside a node that holds its programs and its CNI plugins.
pub(super) const PROGRAMS: &str = "/run/settle/bin";
/// The name of the real `nft` inside a node. The program called `nft` there is the wrapper in [`super::nft`].
pub(super) const NFT: &str = "nft.real";
/// The folder inside a node that holds the real `runc`.
pub(super) const RUNC_FOLDER: &str = "/run/settle/runc";
/// The folder inside a node at which the distribution's unpacked packages are mounted.
const UNPACKED_PACKAGES: &str = "/run/settle/packages";
/// The folder inside every node at which the cluster's `volumes` folder is mounted.
pub(crate) const VOLUMES: &str = "/var/lib/volumes";
/// The folder inside a node that holds its kubeconfig and the cluster's CA certificate.
pub(super) const CREDENTIALS: &str = "/etc/kubernetes";
/// The machine's folders that a node sees read-only, if they exist.
const SYSTEM_FOLDERS: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/nix"];
/// The only devices of the machine that a node gets.
const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
/// Stands for an argument of `mount` that is left out.
const NO_DATA: Option<&str> = None;

/// Returns the path of one of the node's programs, as the node sees it.
pub(super) fn program(name: &str) -> PathBuf {
    Path::new(PROGRAMS).join(name)
}

/// Returns the environment variables of the node's programs.
pub(super) fn environment() -> Vec<(&'static str, String)> {
    let mut variables = programs::environment(Path::new(UNPACKED_PACKAGES));
    variables.push(("PATH", format!("{PROGRAMS}:/usr/bin:/bin")));
    variables
}

/// Builds the root filesystem in a new mount namespace, and makes it this process's root.
pub(super) fn enter(settings: &Settings) -> Result<()> {
    umask(Mode::from_bits_truncate(0o022));
    unshare(CloneFlags::CLONE_NEWNS).map_err(cannot("make a mount namespace"))?;
    set_propagation(MsFlags::MS_PRIVATE)?;
    let root = Root(settings::disk(&settings.name));
    bind(&root.folder("/")?, &root.0)?;
    root.mount_system()?;
    root.mount_devices()?;
    root.mount_kernel_interfaces(&settings.cgroups)?;
    root.mount_programs(settings)?;
    root.mount_cluster_files()?;

    std::env::set_current_dir(&root.0).map_err(files::cannot("enter", &root.0))?;
    // This stacks the old root on top of the new one, from where it is detached. See pivot_root(2).
    pivot_root(".", ".").map_err(cannot("change the node's root"))?;
    umount2(".", MntFlags::MNT_DETACH).map_err(cannot("detach the machine's root"))?;
    std::env::set_current_dir("/").map_err(cannot("enter the node's root"))?;
    // Volumes with mount propagation need shared mounts.
    set_propagation(MsFlags::MS_SHARED)
}

/// Returns true if containerd can use overlayfs, which it finds out by mounting one. That fails on another
/// overlay, on some network filesystems, and before Linux 5.11.
pub(super) fn supports_overlay() -> bool {
    let trial = Root("/var/lib/overlay-trial".into());
    let attempt = || {
        let lower = trial.folder("lower")?;
        let upper = trial.folder("upper")?;
        let work = trial.folder("work")?;
        let merged = trial.folder("merged")?;
        let options = format!(
            "lowerdir={},upperdir={},workdir={},userxattr",
            lower.display(),
            upper.display(),
            work.display()
        );
        mount_new("overlay", &merged, &options)?;
        umount2(&merged, MntFlags::empty()).map_err(cannot("unmount an overlay"))
    };
    let works = attempt().is_ok();
    // The folder does no harm if it is left behind.
    let _ = fs::remove_dir_all(&trial.0);
    works
}

/// A node's root filesystem before it is entered. Its methods take paths as the node will see them.
struct Root(PathBuf);

impl Root {
    /// Returns where a path inside the node is now.
    fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        let inside = inside.as_ref();
        self.0.join(inside.strip_prefix("/").unwrap_or(inside))
    }

    /// Creates a folder, and returns where it is now.
    fn folder(&self, inside: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.path(inside);
        fs::create_dir_all(&path).map_err(files::cannot("create", &path))?;
        Ok(path)
    }

    /// Creates an empty file to mount another on, and returns where it is now.
    fn file(&self, inside: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.path(inside);
        File::create(&path).map_err(files::cannot("create", &path))?;
        Ok(path)
    }

    /// Creates a symbolic link, in place of any from an earlier start.
    fn link(&self, inside: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        let path = self.path(inside);
        // There is no link to remove at the first start.
        let _ = fs::remove_file(&path);
        symlink(target, &path).map_err(files::cannot("create", &path))
    }

    /// Mounts an empty tmpfs with these permissions.
    fn mount_memory(&self, inside: &str, mode: &str) -> Result<()> {
        mount_new("tmpfs", &self.folder(inside)?, &format!("mode={mode}"))
    }

    /// Mounts the machine's system folders, and creates `/run`, `/tmp` and the other folders that programs
    /// expect.
    fn mount_system(&self) -> Result<()> {
        for folder in SYSTEM_FOLDERS.map(Path::new) {
            if let Ok(target) = fs::read_link(folder) {
                self.link(folder, target)?;
            } else if folder.is_dir() {
                bind_read_only(folder, &self.folder(folder)?)?;
            }
        }
        self.mount_memory("/run", "755")?;
        self.folder("/var/log")?;
        self.link("/var/run", "../run")?;
        let temporary = self.folder("/tmp")?;
        fs::set_permissions(&temporary, Permissions::from_mode(0o1777))
            .map_err(files::cannot("open up", &temporary))?;
        self.folder("/etc")?;
        for file in ["/etc/ld.so.cache", "/etc/os-release"].map(Path::new) {
            if file.exists() {
                bind_read_only(file, &self.file(file)?)?;
            }
        }
        Ok(())
    }

    /// Builds a minimal `/dev`, so that even a privileged pod gets none of the machine's disks or terminals.
    fn mount_devices(&self) -> Result<()> {
        self.mount_memory("/dev", "755")?;
        for device in DEVICES.map(|name| Path::new("/dev").join(name)) {
            bind(&device, &self.file(&device)?)?;
        }
        self.mount_memory("/dev/shm", "1777")?;
        mount_new("devpts", &self.folder("/dev/pts")?, "newinstance,ptmxmode=0666")?;
        self.link("/dev/ptmx", "pts/ptmx")?;
        self.link("/dev/fd", "/proc/self/fd")?;
        self.link("/dev/stdin", "fd/0")
    }

    /// Mounts `/proc`, `/sys` and the node's cgroups.
    fn mount_kernel_interfaces(&self, cgroups: &Cgroups) -> Result<()> {
        mount_new("proc", &self.folder("/proc")?, "")?;
        // These are made read-only, because a kubelet that root has started would change them for the whole
        // machine.
        for sysctls in ["/proc/sys/fs", "/proc/sys/kernel", "/proc/sys/vm"].map(|inside| self.path(inside)) {
            bind_read_only(&sysctls, &sysctls)?;
        }
        let sys = self.folder("/sys")?;
        mount_new("sysfs", &sys, "")?;
        make_read_only(&sys)?;
        match cgroups {
            // The kubelet reads the machine's cgroups even where it may not write them.
            Cgroups::None => {
                bind_read_only(Path::new(cgroups::MOUNT_POINT), &self.path(cgroups::MOUNT_POINT))
            }
            Cgroups::V2(own) => bind(own, &self.path(cgroups::MOUNT_POINT)),
            Cgroups::V1(hierarchies) => {
                self.mount_memory(cgroups::MOUNT_POINT, "755")?;
                for (mount_point, own) in hierarchies {
                    bind(own, &self.folder(mount_point)?)?;
                    // `cpu,cpuacct` is also known as `cpu` and as `cpuacct`.
                    let name = mount_point.file_name().unwrap_or_default().to_string_lossy();
                    for alias in name.split(',').filter(|alias| *alias != name) {
                        self.link(mount_point.with_file_name(alias), &*name)?;
                    }
                }
                Ok(())
            }
        }
    }

    /// Mounts the node's programs and Settle itself into [`PROGRAMS`], with wrappers for `nft` and, if there
    /// are no cgroups, for `runc`.
    fn mount_programs(&self, settings: &Settings) -> Result<()> {
        let programs = &settings.router.programs;
        self.folder(PROGRAMS)?;
        for (name, file) in &programs.files {
            match (name.as_str(), file.parent()) {
                ("nft", _) => bind_read_only(file, &self.file(program(NFT))?)?,
                // runc runs itself from an overlay of its folder, and an overlay does not show mounted files.
                ("runc", Some(folder)) => {
                    bind_read_only(folder, &self.folder(RUNC_FOLDER)?)?;
                    match settings.cgroups {
                        Cgroups::None => self.wrap(Task::Runc)?,
                        _ => self.link(program(name), Path::new(RUNC_FOLDER).join(name))?,
                    }
                }
                _ => bind_read_only(file, &self.file(program(name))?)?,
            }
        }
        if let Some(unpacked) = &programs.unpacked {
            bind_read_only(unpacked, &self.folder(UNPACKED_PACKAGES)?)?;
        }
        let settle = std::env::current_exe().map_err(cannot("find this program"))?;
        bind_read_only(&settle, &self.file(program("settle"))?)?;
        self.wrap(Task::Nft)
    }

    /// Puts one of Settle's tasks on the node's `PATH`, in place of the program of the same name.
    fn wrap(&self, task: Task) -> Result<()> {
        let path = self.path(program(task.name()));
        let script = format!("#!/bin/sh\nexec {PROGRAMS}/settle {COMMAND} {} \"$@\"\n", task.name());
        fs::write(&path, script)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o755)))
            .map_err(files::cannot("write", &path))
    }

    /// Mounts the cluster's volumes and credentials.
    fn mount_cluster_files(&self) -> Result<()> {
        bind(Path::new("volumes"), &self.folder(VOLUMES)?)?;
        self.folder(CREDENTIALS)?;
        for (file, name) in [(INNER_KUBECONFIG, "kubeconfig"), ("pki/ca.crt", "ca.crt")] {
            bind_read_only(Path::new(file), &self.file(Path::new(CREDENTIALS).join(name))?)?;
        }
        Ok(())
    }
}

/// Mounts a new filesystem of this kind.
pub(crate) fn mount_new(kind: &str, at: &Path, options: &str) -> Result<()> {
    mount(Some(kind), at, Some(kind), MsFlags::empty(), Some(options))
        .map_err(cannot(format!("mount {}", at.display())))
}

/// Bind-mounts `source` at `at`, with all the mounts below it.
fn bind(source: &Path, at: &Path) -> Result<()> {
    mount(Some(source), at, NO_DATA, MsFlags::MS_BIND | MsFlags::MS_REC, NO_DATA)
        .map_err(cannot(format!("mount {}", source.display())))
}

fn bind_read_only(source: &Path, at: &Path) -> Result<()> {
    bind(source, at)?;
    make_read_only(at)
}

/// Remounts `at` read-only. The kernel refuses a remount that would drop a restriction which the machine has
/// set, so those are repeated.
fn make_read_only(at: &Path) -> Result<()> {
    let restrictions = [
        (FsFlags::ST_NOSUID, MsFlags::MS_NOSUID),
        (FsFlags::ST_NODEV, MsFlags::MS_NODEV),
        (FsFlags::ST_NOEXEC, MsFlags::MS_NOEXEC),
    ];
    let remount = || {
        let present = statvfs(at)?.flags();
        let kept = restrictions.iter().filter(|(flag, _)| present.contains(*flag)).map(|(_, flag)| *flag);
        let flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY | kept.collect();
        mount(NO_DATA, at, NO_DATA, flags, NO_DATA)
    };
    remount().map_err(cannot(format!("make {} read-only", at.display())))
}

/// Sets the propagation of every mount in this namespace.
fn set_propagation(propagation: MsFlags) -> Result<()> {
    mount(NO_DATA, "/", NO_DATA, propagation | MsFlags::MS_REC, NO_DATA)
        .map_err(cannot("set mount propagation"))
}
