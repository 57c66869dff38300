//! Sends shell scripts to a machine, which is either this one or a host reached over SSH.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use settle_core::{
    Class, Error, Result,
    cluster_file::hosts::{Host, Ssh},
};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{
    journal::MachineSnapshot,
    script::{SCRIPT, quote},
    ssh,
};

/// The folder that holds the journal of steps that run as root.
pub const STATE_DIR: &str = "/var/lib/settle";
/// The line that is printed before a script's own output, because a login may print other things first.
const OUTPUT_MARKER: &str = "settle begins here";

/// Where a machine's scripts run.
enum Shell {
    /// They run in a shell on this machine, with this working directory.
    Here(PathBuf),
    /// They run in a root shell on another host, which is reached over SSH.
    Ssh(Box<ssh::Route>),
}

/// A machine that can be provisioned, and the place of its journal.
pub struct Machine {
    /// The host's name, which is empty for the machine that Settle runs on.
    pub name: String,
    pub(crate) state_dir: String,
    shell: Shell,
}

/// The exit code and output of a script. There is no code if a signal ended it.
pub(crate) struct Reply {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Machine {
    /// Returns the path on the machine of a step's journal entry. The file was last modified when the step began.
    pub fn entry_file(&self, step: &str) -> String {
        format!("{}/steps/{step}/entry.json", self.state_dir)
    }

    /// Returns the machine that Settle runs on, with its journal in `state_dir`. Steps run in `folder`.
    pub fn here(state_dir: &Path, folder: &Path) -> Result<Self> {
        let state_dir =
            std::path::absolute(state_dir).ok().and_then(|path| path.into_os_string().into_string().ok());
        let state_dir =
            state_dir.ok_or_else(|| Error::input("the folder for the journal must have a path in UTF-8"))?;
        Ok(Self { name: String::new(), state_dir, shell: Shell::Here(folder.join(".")) })
    }

    /// Returns a host that is reached over SSH. Relative paths in `settings` start at `folder`.
    pub fn over_ssh(host: &Host, settings: &Ssh, folder: &Path) -> Self {
        Self {
            name: host.name.clone(),
            state_dir: STATE_DIR.into(),
            shell: Shell::Ssh(ssh::Route::new(host, settings, folder).into()),
        }
    }

    /// Returns true if this is the machine that Settle runs on.
    pub(crate) fn is_here(&self) -> bool {
        matches!(self.shell, Shell::Here(_))
    }

    /// Runs `script` with the functions of `machine.sh` defined, and returns its output whatever its exit
    /// code. An error of the class [`Class::NotReady`] means that the machine cannot be reached for now.
    pub(crate) async fn call(&self, script: &str) -> Result<Reply> {
        let mut command = match &self.shell {
            Shell::Here(folder) => {
                let mut shell = Command::new("/bin/sh");
                shell.current_dir(folder);
                shell
            }
            Shell::Ssh(route) => route.command(),
        };
        let program = command.as_std().get_program().display().to_string();
        let cannot = |error: std::io::Error| Error::failed(format!("cannot run {program}: {error}"));
        // With a process group of its own, a local step survives Settle's death, just as a remote step does.
        command.process_group(0).kill_on_drop(!self.is_here());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(cannot)?;
        // The shell runs a block in braces only once it has read all of it, so a cut connection runs nothing.
        let text = format!(
            "{{\n{SCRIPT}\necho; echo {OUTPUT_MARKER}\ndir={}\n{script}\n}} </dev/null\n",
            quote(&self.state_dir)
        );
        let input = child.stdin.take();
        let send_script = async move { input?.write_all(text.as_bytes()).await.ok() };
        let (_, output) = tokio::join!(send_script, child.wait_with_output());
        let output = output.map_err(cannot)?;
        let code = output.status.code();
        let stdout = String::from_utf8_lossy(&output.stdout);
        let stderr = String::from_utf8_lossy(&output.stderr);
        let script_output = stdout.split_once(&format!("{OUTPUT_MARKER}\n")).map(|(_login, rest)| rest);
        if let Shell::Ssh(route) = &self.shell
            && (script_output.is_none() || matches!(code, None | Some(ssh::OWN_FAILURE)))
        {
            return Err(route.explain(code, &stderr));
        }
        Ok(Reply { code, stdout: script_output.unwrap_or_default().into(), stderr: stderr.trim().into() })
    }

    /// Runs `script` and returns what it prints, or fails with "cannot {doing}". Nothing is journalled, so
    /// the script must only read, or be safe to repeat.
    pub async fn ask(&self, doing: &str, script: &str) -> Result<String> {
        let reply = self.call(script).await?;
        let lines = reply.stderr.lines().map(|line| format!("| {line}"));
        if reply.code == Some(0) {
            Ok(reply.stdout)
        } else {
            Err(Error::new(Class::Failed, format!("cannot {doing}")).details(lines))
        }
    }

    /// Reads the machine's journal and identity.
    pub async fn snapshot(&self) -> Result<MachineSnapshot> {
        self.snapshot_with_marker("").await
    }

    /// Takes a snapshot that also holds the marker file at the path `sentinel`, unless that path is empty.
    pub(crate) async fn snapshot_with_marker(&self, sentinel: &str) -> Result<MachineSnapshot> {
        self.ask("read the journal", &format!("sentinel={}\nsurvey", quote(sentinel)))
            .await
            .map(|text| MachineSnapshot::parse(&text))
    }

    /// Removes a step from the journal, with its logs.
    pub async fn forget(&self, step: &str) -> Result<()> {
        self.ask("clear the journal", &format!("forget \"$dir\"/steps/{}", quote(step))).await.map(drop)
    }

    /// Removes the whole journal and its marker files. It refuses on a host that has joined a cluster, since
    /// the journal is the only record of that.
    pub async fn reset(&self) -> Result<()> {
        let snapshot = self.snapshot().await?;
        if snapshot.has_kubelet && snapshot.steps().contains("kubeadm-join") {
            return Err(Error::input("this host has joined a cluster, and only its journal shows that")
                .hint("remove it from the cluster first"));
        }
        let markers: String =
            snapshot.sentinels().map(|path| format!("\nrm -f -- {}", quote(&path))).collect();
        self.ask("clear the journal", &format!("forget \"$dir\"/steps/*{markers}")).await.map(drop)
    }
}
