//! `settle provision`.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Args;
use settle_core::{
    Error, Result,
    cluster_file::{ClusterFile, ProviderSpec, hosts::Host},
    event::Reporter,
    text::{did_you_mean, printable},
};
use settle_provision::{EntryState, Guard, Machine, Provisioner, STATE_DIR, Task};

use super::{
    args::{Cli, ClusterArgs, OutputArgs},
    environment, print,
};
use crate::{cluster::LONG_TIMEOUT, deadline::Deadline};

#[derive(Debug, Args)]
pub(super) struct ProvisionArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Instead of the file's steps, run the command after `--`, unless it has succeeded under this name
    #[arg(long, value_name = "NAME", requires = "command", conflicts_with_all = ["show", "reset", "host", "role"])]
    once: Option<String>,
    /// A marker file that also means that it has, and that is written when it does
    #[arg(long, value_name = "PATH", requires = "once")]
    sentinel: Option<PathBuf>,
    /// Where the journal is [default: /var/lib/settle for root, or else in SETTLE_HOME]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// This machine's roles; a step that names roles runs only with one of them
    #[arg(long, value_name = "ROLE", value_delimiter = ',')]
    role: Vec<String>,
    /// Work on this host of the file over SSH, and not on this machine
    #[arg(long, value_name = "NAME", conflicts_with_all = ["state_dir", "role"])]
    host: Option<String>,
    /// Run this step again, though it has finished
    #[arg(long, value_name = "STEP", conflicts_with_all = ["show", "reset"])]
    force: Option<String>,
    /// Only show the journal
    #[arg(long, conflicts_with = "reset")]
    show: bool,
    /// Only remove the journal, its logs and its markers, as before making an image
    #[arg(long)]
    reset: bool,
    #[command(flatten)]
    pub(super) output: OutputArgs,
    #[arg(last = true, requires = "once")]
    command: Vec<OsString>,
}

impl ProvisionArgs {
    pub(super) fn runs_steps(&self) -> bool {
        self.once.is_none() && !self.show && !self.reset
    }

    fn this_machine(&self, folder: &Path) -> Result<Machine> {
        let state_dir = match &self.state_dir {
            Some(dir) => dir.clone(),
            None if rustix::process::geteuid().is_root() => STATE_DIR.into(),
            None => environment::home()?.join("provision"),
        };
        Machine::here(&state_dir, folder)
    }
}

pub(super) async fn run(cli: &Cli, args: &ProvisionArgs, reporter: &Reporter) -> ExitCode {
    let deadline = Deadline::after(cli.timeout.unwrap_or(LONG_TIMEOUT));
    let code = match &args.once {
        Some(name) => guard(name, args, deadline, reporter).await,
        None => steps(cli, args, deadline, reporter).await.map(|()| 0),
    };
    let outcome = code.clone().and_then(|code| {
        if code == 0 {
            Ok(())
        } else {
            Err(Error::failed(format!(
                "the command exited with code {code}, and will be run again next time"
            )))
        }
    });
    let _told = reporter.finish(outcome, None);
    code.unwrap_or_else(|error| error.class.exit_code()).into()
}

async fn guard(name: &str, args: &ProvisionArgs, deadline: Deadline, reporter: &Reporter) -> Result<u8> {
    let is_name = name.len() <= 100
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_name || args.force.as_ref().is_some_and(|forced| forced != name) {
        return Err(Error::input(
            "--once takes a name of letters, digits, `-`, `_` and `.`, and --force only that name",
        ));
    }
    let absolute = |path: &PathBuf| {
        std::path::absolute(path)
            .ok()
            .and_then(|path| path.into_os_string().into_string().ok())
            .ok_or_else(|| Error::input("--sentinel takes a path in UTF-8"))
    };
    let (machine, sentinel) =
        (args.this_machine(Path::new("/"))?, args.sentinel.as_ref().map(absolute).transpose()?);
    let guard = Guard {
        machine: &machine,
        name,
        command: &args.command,
        sentinel: sentinel.as_deref(),
        deadline: deadline.at,
        reporter,
    };
    if args.force.is_some() {
        guard.forget().await?;
    }
    guard.run().await
}

async fn steps(cli: &Cli, args: &ProvisionArgs, deadline: Deadline, reporter: &Reporter) -> Result<()> {
    if !args.runs_steps() && args.host.is_none() {
        return tend(&args.this_machine(Path::new("/"))?, args, reporter).await;
    }
    let request = environment::converge(cli, &args.cluster.file)?;
    let (file, folder) = (request.read_file()?, request.folder());
    let (machine, host) = match &args.host {
        Some(name) => host_of(&file, name, folder)?,
        None => (
            args.this_machine(folder)?,
            Host {
                name: rustix::system::uname().nodename().to_string_lossy().into(),
                roles: args.role.clone(),
                ..Host::default()
            },
        ),
    };
    if !args.runs_steps() {
        return tend(&machine, args, reporter).await;
    }
    let (mut tasks, others): (Vec<Task>, Vec<Task>) = Task::all_of(&file, folder)?
        .iter()
        .map(|task| task.for_machine(&host, file.spec.version))
        .partition(|task| task.step.is_for(&host.roles));
    if let Some(other) = others.first().filter(|_| host.roles.is_empty()) {
        reporter.warn(format!("steps for roles, such as {}, run only with --role", other.step.name));
    }
    if let Some(name) = &args.force {
        let suggestion = did_you_mean(name, tasks.iter().map(|task| task.step.name.as_str()));
        let forced = tasks.iter_mut().find(|task| task.step.name == *name).ok_or_else(|| {
            Error::input(format!("this machine has no step `{name}`")).maybe_hint(suggestion)
        })?;
        forced.is_forced = true;
        machine.forget(name).await?;
    }
    Provisioner::new(&machine, deadline.at, reporter).provision(&tasks).await
}

fn host_of(file: &ClusterFile, name: &str, folder: &Path) -> Result<(Machine, Host)> {
    let ProviderSpec::Hosts(hosts) = &file.spec.provider else {
        return Err(Error::input("--host needs a file with the `hosts` provider"));
    };
    let unknown = || {
        Error::input(format!("the file has no host `{name}`"))
            .maybe_hint(did_you_mean(name, hosts.machines.iter().map(|host| host.name.as_str())))
    };
    let host = hosts.machines.iter().find(|host| host.name == name).ok_or_else(unknown)?;
    Ok((Machine::over_ssh(host, &hosts.ssh, folder), host.clone()))
}

/// Shows or resets a journal.
async fn tend(machine: &Machine, args: &ProvisionArgs, reporter: &Reporter) -> Result<()> {
    if args.reset {
        return machine.reset().await.map(|()| reporter.note("the journal is empty"));
    }
    let survey = machine.survey().await?;
    for step in survey.steps() {
        let standing = match survey.standing(step)? {
            _ if survey.attempt(step).is_some() => "begun, and not finished".into(),
            EntryState::Valid(entry) if entry.awaits_reboot => "awaits a reboot".into(),
            EntryState::Valid(entry) => format!("finished; it began at {}", entry.started_at),
            EntryState::Damaged => "damaged, and does not count".into(),
            EntryState::Foreign | EntryState::Absent => "from another machine, and does not count".into(),
        };
        print::result(&match args.output.is_json() {
            true => print::json_line(
                &serde_json::json!({"event": "journal", "step": step, "standing": standing}).to_string(),
            ),
            false => format!("{}: {standing}\n", printable(step)),
        });
    }
    Ok(())
}
