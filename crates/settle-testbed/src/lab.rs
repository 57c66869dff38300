//! Runs the scripts, such as `hosts.sh`, that build simulated machines in private namespaces.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{Outcome, eventually, guardian::Guardian, tools};

/// A running set of simulated machines. They are torn down when the value is dropped.
pub(crate) struct Lab {
    /// The folder in which the script leaves files for the test, such as `ssh_config`.
    folder: PathBuf,
    /// The id of a process in the lab's network namespace.
    pid: String,
    _guardian: Guardian,
}

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// Returns the `PATH` for the script: the pinned Kubernetes programs, followed by this process's own `PATH`.
fn search_path() -> OsString {
    let programs =
        [tools::ETCD, tools::SERVER, tools::CLIENT, tools::NODE].map(|package| tools::install(&package));
    env::join_paths(programs.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())))
        .unwrap()
}

impl Lab {
    /// Runs the script `name` and waits until its machines are ready, or returns the reason why it cannot run
    /// here. `arguments` is called only if it can run, since that may download programs.
    pub(crate) fn run(name: &str, arguments: impl FnOnce() -> Vec<OsString>) -> Result<Self, String> {
        let check = Outcome::of(Command::new("bash").arg(script(name)).arg("check"));
        if check.code != Some(0) {
            return Err(check.stderr.trim().to_owned());
        }
        let folder = tempfile::Builder::new().prefix("settle-lab-").tempdir().unwrap().keep();
        let log = tempfile::NamedTempFile::new().unwrap();

        let mut command = Command::new("bash");
        command
            .arg(script(name))
            .arg("run")
            .arg(&folder)
            .args(arguments())
            .env_clear()
            .env("PATH", search_path())
            .env("HOME", &folder);
        let mut guardian =
            Guardian::spawn(command.stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap()));
        eventually("the lab is ready", || {
            assert!(!guardian.has_exited(), "the lab did not start:\n{}", fs::read_to_string(&log).unwrap());
            folder.join("ready").exists().then_some(())
        });
        let pid = fs::read_to_string(folder.join("pid")).unwrap().trim().to_owned();
        Ok(Self { folder, pid, _guardian: guardian })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Returns the command prefix that runs a program in the lab's network namespace.
    pub(crate) fn wrapper(&self) -> Vec<String> {
        ["nsenter", "--net", "--target", &self.pid].map(String::from).into()
    }
}
