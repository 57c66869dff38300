//! The programs of real nodes. Most are pinned. Those that conda-forge lacks are the machine's own, or else are
//! unpacked from its distribution's packages.

use std::{
    collections::BTreeMap,
    env,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde::{Deserialize, Serialize};
use settle_core::{Error, Result, event::Reporter};
use settle_io::tools::{Package, Toolbox};

use super::{Missing, apt};
use crate::local::real::cannot;

/// A program that comes from the distribution.
struct SystemProgram {
    /// The name that it is run by.
    name: &'static str,
    /// The name of its file.
    file: &'static str,
    debian_package: &'static str,
    fedora_package: &'static str,
}

const fn system(
    name: &'static str,
    file: &'static str,
    debian_package: &'static str,
    fedora_package: &'static str,
) -> SystemProgram {
    SystemProgram { name, file, debian_package, fedora_package }
}

const SYSTEM_PROGRAMS: [SystemProgram; 6] = [
    system("containerd", "containerd", "containerd", "containerd"),
    system("containerd-shim-runc-v2", "containerd-shim-runc-v2", "containerd", "containerd"),
    system("ctr", "ctr", "containerd", "containerd"),
    system("ip", "ip", "iproute2", "iproute"),
    system("iptables", "xtables-nft-multi", "iptables", "iptables-nft"),
    system("nft", "nft", "nftables", "nftables"),
];

const SYSTEM_FOLDERS: [&str; 4] = ["usr/bin", "usr/sbin", "bin", "sbin"];
const LIBRARY_FOLDERS: [&str; 2] = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(in crate::local) struct Programs {
    /// The file of each program, by the name that it is run by.
    pub(in crate::local::real) files: BTreeMap<String, PathBuf>,
    /// Where the distribution's packages were unpacked, if any were.
    pub(in crate::local::real) unpacked: Option<PathBuf>,
}

impl Programs {
    pub(super) async fn of_the_system(tools: &Toolbox, reporter: &Reporter) -> Result<Self, Missing> {
        let absent = absent();
        let mut programs = Self::default();
        if !absent.is_empty() {
            let packages = packages(&absent, |program| program.debian_package);
            let unpacked = apt::unpack(&packages, &tools.cache, reporter).await;
            programs.unpacked = Some(unpacked.map_err(|error| {
                let mut missing = missing(&absent);
                missing.remedy += &format!(", since {error}");
                missing
            })?);
        }
        for program in &SYSTEM_PROGRAMS {
            let file = find(program.file).or_else(|| find_under(programs.unpacked.as_ref()?, program.file));
            programs.files.insert(program.name.into(), file.ok_or_else(|| missing(&[program]))?);
        }
        Ok(programs)
    }

    /// These programs and those of `packages`, which are downloaded if they are not in the cache.
    pub(in crate::local::real) async fn with(
        mut self,
        packages: &[Package],
        tools: &Toolbox,
        reporter: &Reporter,
    ) -> Result<Self> {
        let installs = packages.iter().map(|package| tools.install(package, reporter));
        for (package, folder) in packages.iter().zip(futures::future::try_join_all(installs).await?) {
            self.files.extend(package.file_names().map(|name| (name.into(), folder.join(name))));
        }
        Ok(self)
    }

    pub(in crate::local::real) fn file(&self, name: &str) -> PathBuf {
        self.files.get(name).cloned().unwrap_or_else(|| name.into())
    }

    /// Runs a program with `script` as its input, and fails if the program does.
    pub(in crate::local::real) fn run(&self, name: &str, arguments: &[&str], script: &str) -> Result<()> {
        let run = || {
            let mut child = Command::new(self.file(name))
                .args(arguments)
                .envs(self.unpacked.iter().flat_map(|root| environment(root)))
                .stdin(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()?;
            if let Some(mut input) = child.stdin.take() {
                let _its_own_error_says_more = input.write_all(script.as_bytes());
            }
            child.wait_with_output()
        };
        let output = run().map_err(cannot(format!("run {name}")))?;
        if output.status.success() {
            return Ok(());
        }
        Err(Error::failed(format!("{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim())))
    }
}

/// The variables with which programs find their libraries among the packages that are unpacked at `root`.
pub(in crate::local::real) fn environment(root: &Path) -> Vec<(&'static str, String)> {
    let folders = LIBRARY_FOLDERS.map(|folder| root.join(folder).display().to_string());
    let extensions = format!("{}/xtables", folders[0]);
    let has_extensions = Path::new(&extensions).exists();
    let mut variables = vec![("LD_LIBRARY_PATH", folders.join(":"))];
    variables.extend(has_extensions.then_some(("XTABLES_LIBDIR", extensions)));
    variables
}

/// The programs that the machine lacks and that Settle has no way to fetch.
pub(super) fn unobtainable() -> Option<Missing> {
    let absent = absent();
    (!absent.is_empty() && !apt::is_available()).then(|| missing(&absent))
}

fn absent() -> Vec<&'static SystemProgram> {
    SYSTEM_PROGRAMS.iter().filter(|program| find(program.file).is_none()).collect()
}

fn packages(programs: &[&SystemProgram], package: fn(&SystemProgram) -> &'static str) -> Vec<&'static str> {
    let mut packages: Vec<&str> = programs.iter().map(|program| package(program)).collect();
    packages.dedup();
    packages
}

fn missing(programs: &[&SystemProgram]) -> Missing {
    let debian = packages(programs, |program| program.debian_package);
    let fedora = packages(programs, |program| program.fedora_package);
    Missing::new(debian.join(", "), how_to_install(&debian.join(" "), &fedora.join(" ")))
}

pub(super) fn how_to_install(debian_packages: &str, fedora_packages: &str) -> String {
    if find("dnf").is_some() {
        format!("run `sudo dnf install {fedora_packages}`")
    } else if apt::is_available() {
        format!("run `sudo apt-get install {debian_packages}`")
    } else {
        format!("install your distribution's packages for {debian_packages}")
    }
}

/// Looks on `PATH`, and then in the system's folders, since an ordinary user's `PATH` lacks `sbin`.
pub(super) fn find(file: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&path).map(|folder| folder.join(file));
    candidates.find(|file| file.is_absolute() && file.is_file()).or_else(|| find_under(Path::new("/"), file))
}

fn find_under(root: &Path, file: &str) -> Option<PathBuf> {
    SYSTEM_FOLDERS.iter().map(|folder| root.join(folder).join(file)).find(|file| file.is_file())
}
