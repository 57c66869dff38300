//! `settle provision`, which runs a cluster file's steps on one machine, or guards a command so that it succeeds once.

use std::{ffi::OsString, path::Path};

use settle_core::{
    Error, Result,
    cluster_file::{ClusterFile, ProviderSpec, hosts::Host},
    event::Reporter,
    text::did_you_mean,
};
use settle_engine::Deadline;
use settle_provision::{EntryState, Guard, Machine, Provisioner, Task};

const MAX_NAME_LENGTH: usize = 100;

/// A command that must succeed only once on a machine.
pub(crate) struct GuardedCommand<'a> {
    /// The name that its success is recorded under.
    pub(crate) name: &'a str,
    pub(crate) command: &'a [OsString],
    /// A marker file that also means that it has succeeded.
    pub(crate) sentinel: Option<&'a Path>,
    /// The name given to `--force`, which must be `name`.
    pub(crate) force: Option<&'a str>,
}

/// Runs a command unless it has succeeded before, and returns its exit code.
pub(crate) async fn run_once(
    machine: &Machine,
    once: GuardedCommand<'_>,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<u8> {
    let GuardedCommand { name, command, sentinel, force } = once;
    let is_valid_name = name.len() <= MAX_NAME_LENGTH
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_valid_name || force.is_some_and(|forced| forced != name) {
        return Err(Error::input(
            "--once takes a name of letters, digits, `-`, `_` and `.`, and --force only that name",
        ));
    }
    let absolute = |path: &Path| {
        let path = std::path::absolute(path).ok().and_then(|path| path.into_os_string().into_string().ok());
        path.ok_or_else(|| Error::input("--sentinel takes a path in UTF-8"))
    };
    let sentinel = sentinel.map(absolute).transpose()?;
    let guard =
        Guard { machine, name, command, sentinel: sentinel.as_deref(), deadline: deadline.at, reporter };
    if force.is_some() {
        guard.forget().await?;
    }
    guard.run().await
}

/// Runs those of the file's steps that are meant for `host` and are not done yet. `force` names a step to run again.
pub(crate) async fn run_steps(
    file: &ClusterFile,
    folder: &Path,
    machine: &Machine,
    host: &Host,
    force: Option<&str>,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<()> {
    let all_tasks = Task::all_of(file, folder)?;
    let all_tasks = all_tasks.iter().map(|task| task.for_machine(host, file.spec.version));
    let (mut tasks, for_other_roles): (Vec<Task>, Vec<Task>) =
        all_tasks.partition(|task| task.step.is_for(&host.roles));
    if let Some(example) = for_other_roles.first()
        && host.roles.is_empty()
    {
        reporter.warn(format!("steps for roles, such as {}, run only with --role", example.step.name));
    }
    if let Some(name) = force {
        let suggestion = did_you_mean(name, tasks.iter().map(|task| task.step.name.as_str()));
        let Some(task) = tasks.iter_mut().find(|task| task.step.name == name) else {
            return Err(Error::input(format!("this machine has no step `{name}`")).maybe_hint(suggestion));
        };
        task.is_forced = true;
        machine.forget(name).await?;
    }
    Provisioner::new(machine, deadline.at, reporter).provision(&tasks).await
}

/// Returns the file's host with this name, and the machine that reaches it over SSH.
pub(crate) fn find_host(file: &ClusterFile, name: &str, folder: &Path) -> Result<(Machine, Host)> {
    let ProviderSpec::Hosts(hosts) = &file.spec.provider else {
        return Err(Error::input("--host needs a file with the `hosts` provider"));
    };
    let Some(host) = hosts.machines.iter().find(|host| host.name == name) else {
        let suggestion = did_you_mean(name, hosts.machines.iter().map(|host| host.name.as_str()));
        return Err(Error::input(format!("the file has no host `{name}`")).maybe_hint(suggestion));
    };
    Ok((Machine::over_ssh(host, &hosts.ssh, folder), host.clone()))
}

/// Reports the state of each step in a machine's journal.
pub(crate) async fn show_journal(machine: &Machine, reporter: &Reporter) -> Result<()> {
    let snapshot = machine.snapshot().await?;
    for step in snapshot.steps() {
        let state = match snapshot.entry_state(step)? {
            _ if snapshot.attempt(step).is_some() => "begun, and not finished".into(),
            EntryState::Valid(entry) if entry.awaits_reboot => "awaits a reboot".into(),
            EntryState::Valid(entry) => format!("finished; it began at {}", entry.started_at),
            EntryState::Damaged => "damaged, and does not count".into(),
            EntryState::Foreign | EntryState::Absent => "from another machine, and does not count".into(),
        };
        reporter.journal(step, state);
    }
    Ok(())
}

/// Removes a machine's journal, with its logs and markers.
pub(crate) async fn reset_journal(machine: &Machine, reporter: &Reporter) -> Result<()> {
    machine.reset().await?;
    reporter.note("the journal is empty");
    Ok(())
}
