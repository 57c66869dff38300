//! Identifies the process that holds a Lease, so that a later run on the same machine can see that it has died.

use std::{fs, process};

use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};

/// The annotation on a Lease that holds what [`this_process`] returned for its holder.
pub(super) const PROCESS_ANNOTATION: &str = "kubesettle.dev/process";

/// Returns this machine's boot ID, the PID namespace and the process ID, or an empty string if they are unknown.
pub(super) fn this_process() -> String {
    this_machine().map(|machine| format!("{machine} {}", process::id())).unwrap_or_default()
}

/// Returns true if `process`, in the form of [`this_process`], ran on this machine and no longer exists.
pub(super) fn has_died_here(process: &str) -> bool {
    let Some((machine, pid)) = process.rsplit_once(' ') else { return false };
    let pid = pid.parse().ok().filter(|pid: &i32| *pid > 0).and_then(Pid::from_raw);
    this_machine().as_deref() == Some(machine)
        && pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}

/// Returns a text that is the same for two processes only if a process ID means the same to both.
fn this_machine() -> Option<String> {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let pid_namespace = fs::read_link("/proc/self/ns/pid").ok()?;
    Some(format!("{} {}", boot_id.trim(), pid_namespace.display()))
}
