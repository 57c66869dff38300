//! Processes that outlive the run that started them, and can be found again without mistake.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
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

const EXIT_POLL: Duration = Duration::from_millis(10);
/// A killed process that takes longer than this to go is stuck in the kernel.
const MAX_EXIT: Duration = Duration::from_secs(10);
/// SIGKILL, in a set of pending signals.
const PENDING_KILL: u64 = 1 << 8;

/// A process id alone can come to mean another process. With its start time and the boot, it cannot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pid: i32,
    /// Clock ticks since boot.
    started: u64,
    boot: String,
}

impl Process {
    /// The process that has this id now, unless it has exited.
    pub fn with_id(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The fields after the name, which may hold spaces: see proc_pid_stat(5).
        let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let (state, threads, started) = (*fields.first()?, *fields.get(17)?, fields.get(19)?.parse().ok()?);
        // A zombie's other threads can still hold its ports and files.
        let has_exited = matches!(state, "Z" | "X") && matches!(threads, "0" | "1");
        let boot =
            fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned();
        (!has_exited).then_some(Self { pid, started, boot })
    }

    pub fn id(&self) -> u32 {
        self.pid.cast_unsigned()
    }

    pub fn is_alive(&self) -> bool {
        Self::with_id(self.pid).as_ref() == Some(self)
    }

    /// Whether it has been killed, and has not yet gone. The signal stays in the process's shared set to the end.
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

/// A killed process takes a moment to go. Until it has, it looks alive and holds its ports, so it can be neither
/// relied on nor replaced.
pub async fn until_none_is_dying(processes: &[Process]) {
    let began = Instant::now();
    while processes.iter().any(Process::is_dying) && began.elapsed() < MAX_EXIT {
        tokio::time::sleep(EXIT_POLL).await;
    }
}

/// Only etcd holds state, and it is made for crashes. A graceful API server would wait for its watchers.
pub async fn stop_all(processes: &[(String, Process)]) -> Result<()> {
    for (name, process) in processes.iter().rev() {
        process.kill().map_err(|error| Error::failed(format!("cannot stop {name}: {error}")))?;
    }
    while processes.iter().any(|(_, process)| process.is_alive()) {
        tokio::time::sleep(EXIT_POLL).await;
    }
    Ok(())
}

/// A process that has its id but does not run its program yet. If it is never released, it exits, so
/// that a run killed before it could record the id leaves nothing behind.
pub struct Held {
    pub process: Process,
    child: Child,
}

impl Held {
    pub async fn release(mut self) -> Child {
        if let Some(mut gate) = self.child.stdin.take() {
            let _seen_as_a_dead_process = gate.write_all(b"\n").await;
        }
        self.child
    }
}

/// Of this process's environment it gets only `PATH`, and those of `variables` that are set.
pub fn spawn_held(command: &[OsString], folder: &Path, log: &Path, variables: &[&str]) -> Result<Held> {
    let _no_earlier_log = fs::rename(log, log.with_extension("previous.log"));
    let output = || {
        File::options().create(true).append(true).mode(0o600).open(log).map_err(files::cannot("open", log))
    };
    let child = Command::new("/bin/sh")
        .args(["-c", r#"read -r _ && exec "$@" </dev/null"#, "settle"])
        .args(command)
        .current_dir(folder)
        // No proxy settings, no ETCD_* variables, and none of a CI job's secrets.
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

/// The end of a log, or the start of the Go panic that it ends with.
pub fn last_words(log: &Path) -> Vec<String> {
    const LINES: usize = 5;
    let mut tail = Vec::new();
    let _a_missing_log_says_nothing = File::open(log).and_then(|mut file| {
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
        // Waiting closes the gate's pipe, as our own death would.
        assert!(!hold(folder.path(), &["touch", "ran"]).child.wait().await.unwrap().success());
        assert!(!folder.path().join("ran").exists());
    }
}
