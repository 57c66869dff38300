//! Finds and runs the programs of real nodes. Most are pinned. Those that conda-forge lacks are taken from
//! the machine, or else unpacked from its distribution's packages.

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde::{Deserialize, Serialize};
use settle_core::{Error, Result, event::Reporter};
use settle_io::tools::{Package, Toolbox};

use super::{
    apt,
    lookup::{find, find_under},
    missing::Missing,
};
use crate::local::nodes::real::error::cannot;

/// A program that comes from the machine's distribution.
struct SystemProgram {
    /// The name by which Settle and the nodes run it.
    name: &'static str,
    /// The name of its file, which differs for a program that behaves according to the name it is called by.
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

/// The programs that real nodes need from the distribution.
const SYSTEM_PROGRAMS: [SystemProgram; 6] = [
    system("containerd", "containerd", "containerd", "containerd"),
    system("containerd-shim-runc-v2", "containerd-shim-runc-v2", "containerd", "containerd"),
    system("ctr", "ctr", "containerd", "containerd"),
    system("ip", "ip", "iproute2", "iproute"),
    system("iptables", "xtables-nft-multi", "iptables", "iptables-nft"),
    system("nft", "nft", "nftables", "nftables"),
];

/// The folders in which unpacked packages keep their libraries.
const LIBRARY_FOLDERS: [&str; 2] = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"];

/// The locations of the programs that nodes run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Programs {
    /// The file of each program, by the name under which it is run.
    pub(crate) files: BTreeMap<String, PathBuf>,
    /// The folder into which the distribution's packages were unpacked, if any were.
    pub(crate) unpacked: Option<PathBuf>,
}

impl Programs {
    /// Finds the distribution's programs, and unpacks the packages of those that are not installed.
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

    /// Adds the programs of pinned `packages`, which are downloaded unless the cache has them.
    pub(crate) async fn with(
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

    /// Returns the file of a program. For an unknown one it returns the bare name, to be looked up on `PATH`.
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.files.get(name).cloned().unwrap_or_else(|| name.into())
    }

    /// Runs a program with `script` as its input, and fails if the program does.
    pub(crate) fn run(&self, name: &str, arguments: &[&str], script: &str) -> Result<()> {
        let run = || {
            let mut child = Command::new(self.file(name))
                .args(arguments)
                .envs(self.unpacked.iter().flat_map(|root| environment(root)))
                .stdin(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()?;
            if let Some(mut input) = child.stdin.take() {
                // If the program ends without reading its input, its own error says more than this one.
                let _ = input.write_all(script.as_bytes());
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

/// Returns the environment variables with which programs find their libraries among the packages unpacked at
/// `root`.
pub(crate) fn environment(root: &Path) -> Vec<(&'static str, String)> {
    let folders = LIBRARY_FOLDERS.map(|folder| root.join(folder).display().to_string());
    let extensions = format!("{}/xtables", folders[0]);
    let mut variables = vec![("LD_LIBRARY_PATH", folders.join(":"))];
    if Path::new(&extensions).exists() {
        variables.push(("XTABLES_LIBDIR", extensions));
    }
    variables
}

/// Returns the programs that the machine lacks, if it has no apt with which Settle could fetch them.
pub(super) fn unobtainable() -> Option<Missing> {
    let absent = absent();
    (!absent.is_empty() && !apt::is_available()).then(|| missing(&absent))
}

/// Returns the distribution's programs that are not installed.
fn absent() -> Vec<&'static SystemProgram> {
    SYSTEM_PROGRAMS.iter().filter(|program| find(program.file).is_none()).collect()
}

/// Returns the names of the packages that hold `programs`. `package` picks the name for one distribution.
fn packages(programs: &[&SystemProgram], package: fn(&SystemProgram) -> &'static str) -> Vec<&'static str> {
    let mut packages: Vec<&str> = programs.iter().map(|program| package(program)).collect();
    packages.dedup();
    packages
}

/// Describes absent programs by their packages, with the command that installs those.
fn missing(programs: &[&SystemProgram]) -> Missing {
    let debian = packages(programs, |program| program.debian_package);
    let fedora = packages(programs, |program| program.fedora_package);
    Missing::new(debian.join(", "), how_to_install(&debian.join(" "), &fedora.join(" ")))
}

/// Returns advice on how to install packages with this machine's package manager.
pub(super) fn how_to_install(debian_packages: &str, fedora_packages: &str) -> String {
    if find("dnf").is_some() {
        format!("run `sudo dnf install {fedora_packages}`")
    } else if apt::is_available() {
        format!("run `sudo apt-get install {debian_packages}`")
    } else {
        format!("install your distribution's packages for {debian_packages}")
    }
}
