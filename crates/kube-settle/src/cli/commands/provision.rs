//! `settle provision`.

use std::path::Path;

use settle_core::{Error, Result, cluster_file::hosts::Host, event::Reporter};
use settle_engine::Deadline;
use settle_provision::{Machine, STATE_DIR};

use crate::{
    api::provision::{self, GuardedCommand},
    cli::{
        args::{Cli, ProvisionArgs},
        environment, requests,
    },
    cluster::{LONG_TIMEOUT, folder_of, read_file},
};

/// Runs the command and ends the stream of events. With `--once`, the exit code is that of the guarded command.
pub(super) async fn run(cli: &Cli, args: &ProvisionArgs, reporter: &Reporter) -> u8 {
    let deadline = Deadline::after(cli.timeout.unwrap_or(LONG_TIMEOUT));
    let result = match &args.once {
        Some(name) => run_once(name, args, deadline, reporter).await,
        None => run_on_machine(cli, args, deadline, reporter).await.map(|()| 0),
    };
    let (code, outcome) = match result {
        Ok(0) => (0, Ok(())),
        Ok(code) => (
            code,
            Err(Error::failed(format!(
                "the command exited with code {code}, and will be run again next time"
            ))),
        ),
        Err(error) => (error.class.exit_code(), Err(error)),
    };
    // This only hands the same outcome back.
    let _ = reporter.finish(outcome, None);
    code
}

async fn run_once(name: &str, args: &ProvisionArgs, deadline: Deadline, reporter: &Reporter) -> Result<u8> {
    let once = GuardedCommand {
        name,
        command: &args.command,
        sentinel: args.sentinel.as_deref(),
        force: args.force.as_deref(),
    };
    provision::run_once(&this_machine(args, Path::new("/"))?, once, deadline, reporter).await
}

/// Runs the file's steps, or shows or resets the journal, on this machine or on the host of `--host`.
async fn run_on_machine(
    cli: &Cli,
    args: &ProvisionArgs,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<()> {
    // This machine's own journal needs no cluster file.
    if !args.runs_steps() && args.host.is_none() {
        return show_or_reset(&this_machine(args, Path::new("/"))?, args, reporter).await;
    }
    let request = requests::converge(cli, &args.cluster.file)?;
    let file = read_file(&request, reporter)?;
    let folder = folder_of(&request);
    let (machine, host) = match &args.host {
        Some(name) => provision::find_host(&file, name, folder)?,
        None => {
            let name = rustix::system::uname().nodename().to_string_lossy().into();
            (this_machine(args, folder)?, Host { name, roles: args.role.clone(), ..Host::default() })
        }
    };
    if args.runs_steps() {
        provision::run_steps(&file, folder, &machine, &host, args.force.as_deref(), deadline, reporter).await
    } else {
        show_or_reset(&machine, args, reporter).await
    }
}

async fn show_or_reset(machine: &Machine, args: &ProvisionArgs, reporter: &Reporter) -> Result<()> {
    if args.reset {
        provision::reset_journal(machine, reporter).await
    } else {
        provision::show_journal(machine, reporter).await
    }
}

/// Returns this machine, with steps that run in `folder`.
fn this_machine(args: &ProvisionArgs, folder: &Path) -> Result<Machine> {
    let state_dir = match &args.state_dir {
        Some(dir) => dir.clone(),
        None if rustix::process::geteuid().is_root() => STATE_DIR.into(),
        None => environment::home()?.join("provision"),
    };
    Machine::here(&state_dir, folder)
}
