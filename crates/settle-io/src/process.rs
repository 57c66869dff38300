//! Child processes that outlive the run that started them, and that a later run can find and stop without
//! mistaking another process for them.

use std::{
    ffi::OsString,
    fs,
    fs::File,
    io,
    io::{Read, Seek, SeekFrom},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use settle_core::{Error, Result};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use crate::files;

/// How often to check whether a killed process has gone.
const EXIT_POLL: Duration = Duration::from_millis(10);
/// How long to wait for a killed process to go. One that takes longer is stuck in the kernel.
const MAX_EXIT: Duration = Duration::from_secs(10);
/// The bit that stands for SIGKILL in the set of pending signals in `/proc/PID/status`.
const PENDING_KILL: u64 = 1 << 8;

/// Identifies one process for good, in a form that can be stored. The kernel reuses process ids, so the start
/// time and the boot id are recorded too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pid: i32,
    /// When the process started, in clock ticks since boot.
    started: u64,
    /// The kernel's random id of the boot during which the process started.
    boot: String,
}

impl Process {
    /// Returns the process that has this id now, or `None` if there is none or it has exited.
    pub fn with_id(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The name may contain spaces, so fields are counted from its end. See proc_pid_stat(5).
        let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let state = *fields.first()?;
        let threads = *fields.get(17)?;
        let started = fields.get(19)?.parse().ok()?;
        // A zombie's other threads can still hold its ports and files.
        let has_exited = matches!(state, "Z" | "X") && matches!(threads, "0" | "1");
        let boot =
            fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned();
        (!has_exited).then_some(Self { pid, started, boot })
    }

    pub fn id(&self) -> u32 {
        self.pid.cast_unsigned()
    }

    /// Returns true if this very process still runs, and not merely another one with its id.
    pub fn is_alive(&self) -> bool {
        Self::with_id(self.pid).as_ref() == Some(self)
    }

    /// Returns true if the process has been sent SIGKILL but has not exited yet. The signal stays in the
    /// process's set of pending signals until the very end.
    fn is_dying(&self) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap_or_default();
        let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
        let pending = pending.and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok());
        pending.is_some_and(|bits| bits & PENDING_KILL != 0) && self.is_alive()
    }

    /// Kills the process and the group that it leads, which holds its children if it is a wrapper script.
    ///
    /// The kernel hands out no id that a live group uses, and cycles through all others before it reuses
    /// one, so the id cannot change hands between the check and the signal.
    fn kill(&self) -> io::Result<()> {
        let Some(pid) = Pid::from_raw(self.pid.max(0)).filter(|pid| !pid.is_init() && self.is_alive()) else {
            return Ok(());
        };
        let is_leader = rustix::process::getpgid(Some(pid)) == Ok(pid);
        let kill =
            if is_leader { rustix::process::kill_process_group } else { rustix::process::kill_process };
        match kill(pid, Signal::KILL) {
            Err(_) if !self.is_alive() => Ok(()),
            sent => Ok(sent?),
        }
    }
}

/// Waits, for a limited time, until those of `processes` that have been killed are gone.
///
/// Until a killed process has exited, it looks alive and holds its ports, so it can be neither relied on nor
/// replaced.
pub async fn until_none_is_dying(processes: &[Process]) {
    let began = Instant::now();
    while processes.iter().any(Process::is_dying) && began.elapsed() < MAX_EXIT {
        tokio::time::sleep(EXIT_POLL).await;
    }
}

/// Kills the named processes with SIGKILL, the last one first, and waits until all are gone.
///
/// A graceful stop would gain nothing for a control plane: only etcd holds state, and it is built to survive
/// crashes, while the API server would wait for its watchers.
pub async fn stop_all(processes: &[(String, Process)]) -> Result<()> {
    for (name, process) in processes.iter().rev() {
        process.kill().map_err(|error| Error::failed(format!("cannot stop {name}: {error}")))?;
    }
    while processes.iter().any(|(_, process)| process.is_alive()) {
        tokio::time::sleep(EXIT_POLL).await;
    }
    Ok(())
}

/// A process that already has its id but waits for [`Held::release`] before it runs its program.
///
/// If it is never released, it exits. So a run that is killed before it has recorded the id leaves nothing
/// behind.
pub struct Held {
    pub process: Process,
    child: Child,
}

impl Held {
    /// Lets the process run its program, and returns the handle from which its exit status can be read.
    pub async fn release(mut self) -> Child {
        if let Some(mut input) = self.child.stdin.take() {
            // The write fails only if the process has died, which the caller finds out when it checks on it.
            let _ = input.write_all(b"\n").await;
        }
        self.child
    }
}

/// Starts `command` in `folder` as a [`Held`] process, in a process group of its own and with its output in
/// `log`. The log of the previous start is kept beside it.
///
/// Of this process's environment, the child gets only `PATH` and the variables named in `variables`.
pub fn spawn_held(command: &[OsString], folder: &Path, log: &Path, variables: &[&str]) -> Result<Held> {
    // There is no log to keep at the first start.
    let _ = fs::rename(log, log.with_extension("previous.log"));
    let output = || {
        File::options().create(true).append(true).mode(0o600).open(log).map_err(files::cannot("open", log))
    };
    let child = Command::new("/bin/sh")
        .args(["-c", r#"read -r _ && exec "$@" </dev/null"#, "settle"])
        .args(command)
        .current_dir(folder)
        // The child must not inherit proxy settings, ETCD_* variables or a CI job's secrets.
        .env_clear()
        .envs(["PATH"].iter().chain(variables).filter_map(|name| Some((name, std::env::var_os(name)?))))
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(output()?)
        .stderr(output()?)
        .spawn()
        .map_err(files::cannot("run", Path::new("/bin/sh")))?;
    let process = child.id().and_then(|pid| Process::with_id(pid.cast_signed()));
    Ok(Held { process: process.ok_or_else(|| Error::failed("cannot find a new process in /proc"))?, child })
}

/// Returns the few lines of a log that best explain why its program ended: the start of a Go panic if there
/// is one near the end, and otherwise the last lines.
pub fn log_tail(log: &Path) -> Vec<String> {
    const LINES: usize = 5;
    let mut tail = Vec::new();
    // A log that cannot be read yields no lines.
    let _ = File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(64 << 10)))?;
        file.read_to_end(&mut tail)
    });
    let text = String::from_utf8_lossy(&tail);
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let panic =
        lines.iter().position(|line| line.starts_with("panic: ") || line.starts_with("fatal error: "));
    let first = panic.unwrap_or(lines.len().saturating_sub(LINES));
    lines[first..].iter().take(LINES).map(|line| line.chars().take(300).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hold(folder: &Path, command: &[&str]) -> Held {
        let command: Vec<OsString> = command.iter().map(OsString::from).collect();
        spawn_held(&command, folder, &folder.join("test.log"), &[]).unwrap()
    }

    #[tokio::test]
    async fn a_reused_id_is_never_signalled() {
        let folder = tempfile::tempdir().unwrap();
        let held = hold(folder.path(), &["sleep", "600"]);
        let real = held.process.clone();
        let mut child = held.release().await;
        for earlier in [
            Process { started: real.started - 1, ..real.clone() },
            Process { boot: "other".into(), ..real.clone() },
        ] {
            stop_all(&[("etcd".into(), earlier)]).await.unwrap();
        }
        // Had it been killed above, it would not die of this signal.
        rustix::process::kill_process(Pid::from_raw(real.pid).unwrap(), Signal::TERM).unwrap();
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&child.wait().await.unwrap()), Some(15));
    }

    #[tokio::test]
    async fn a_process_that_has_just_been_killed_is_not_taken_for_a_running_one() {
        let folder = tempfile::tempdir().unwrap();
        for _ in 0..50 {
            let held = hold(folder.path(), &["sleep", "600"]);
            let process = held.process.clone();
            let mut child = held.release().await;
            assert!(!process.is_dying());
            process.kill().unwrap();
            until_none_is_dying(std::slice::from_ref(&process)).await;
            assert!(!process.is_alive());
            child.wait().await.unwrap();
        }
    }

    #[tokio::test]
    async fn a_process_that_was_never_recorded_never_runs() {
        let folder = tempfile::tempdir().unwrap();
        // Waiting closes the child's standard input, as the death of this process would.
        assert!(!hold(folder.path(), &["touch", "ran"]).child.wait().await.unwrap().success());
        assert!(!folder.path().join("ran").exists());
    }
}
