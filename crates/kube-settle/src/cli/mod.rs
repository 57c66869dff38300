//! The `settle` command. No part of the library's API.

mod args;
mod environment;
mod kubeconfig;
mod plan;
mod print;

use std::{
    io::{self, IsTerminal},
    path::Path,
    process::ExitCode,
};

use clap::{CommandFactory, Parser};
use settle_core::{
    Error, Result,
    event::{Reporter, Summary},
};
use settle_providers::local::simulator;
use tokio::signal::unix::{SignalKind, signal};

use self::args::{Cli, Command, Format};
use crate::{Apply, deadline::Deadline, engine::Mode, teardown};

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    if cli.verbose {
        environment::log_requests();
    }
    let reporter = print::reporter(&cli);
    let runtime = match tokio::runtime::Runtime::new() {
        Ok(runtime) => runtime,
        Err(error) => {
            return exit_code(reporter.finish(Err(Error::failed(format!("cannot start: {error}"))), None));
        }
    };
    let code = runtime.block_on(async {
        tokio::select! {
            outcome = run(&cli, &reporter) => exit_code(outcome),
            number = interruption() => {
                let _reported = reporter.finish(Err(Error::failed("interrupted").hint("running it again is safe")), None);
                ExitCode::from(128 + number)
            }
        }
    });
    // A thread may be blocked on standard input.
    runtime.shutdown_background();
    code
}

fn exit_code(outcome: Result<Summary>) -> ExitCode {
    outcome.map_or_else(|error| error.class.exit_code().into(), |_| ExitCode::SUCCESS)
}

/// The number of the signal that asks us to stop.
async fn interruption() -> u8 {
    let (Ok(mut interrupt), Ok(mut terminate)) =
        (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
    else {
        return std::future::pending().await;
    };
    tokio::select! {
        _ = interrupt.recv() => 2,
        _ = terminate.recv() => 15,
    }
}

async fn run(cli: &Cli, reporter: &Reporter) -> Result<Summary> {
    if let Some(Err(error)) = cli.command.junit().map(print::junit::reserve) {
        return reporter.finish(Err(error), None);
    }
    let for_cluster = |file: &Path| environment::converge(cli, file);
    let outcome = match &cli.command {
        Command::Up { cluster, no_wait, judging, .. } => match for_cluster(&cluster.file) {
            Ok(request) => {
                return crate::Converge { wait: !no_wait, readiness: judging.readiness(), ..request }
                    .run(reporter)
                    .await;
            }
            Err(error) => Err(error),
        },
        Command::Apply { input, name, no_wait, judging, .. } => {
            let request = Apply {
                recursive: input.recursive,
                name: name.clone(),
                namespace: cli.namespace.clone(),
                wait: !no_wait,
                readiness: judging.readiness(),
                timeout: cli.timeout,
                kubeconfig: cli.kubeconfig.clone(),
                context: cli.context.clone(),
                ..Apply::new(&input.paths)
            };
            return request.run(reporter).await;
        }
        Command::Wait { targets, judging, .. } => {
            return cli.wait(targets, judging).run(Mode::Wait, &for_cluster, reporter).await;
        }
        Command::Status { targets, judging, offline: true, .. } => {
            cli.wait(targets, judging).offline(reporter).await
        }
        Command::Status { targets, judging, .. } => {
            return cli.wait(targets, judging).run(Mode::Look, &for_cluster, reporter).await;
        }
        Command::Down { cluster, yes, .. } => down(cli, &cluster.file, *yes, reporter).await,
        Command::Kubeconfig { cluster, merge } => kubeconfig::run(cli, &cluster.file, *merge, reporter),
        Command::Plan { input, offline, output, .. } => {
            plan::run(cli, input, *offline, *output, reporter).await
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "settle", &mut script);
            print::result(&String::from_utf8_lossy(&script));
            Ok(())
        }
        Command::SimulateNodes { kubelet_version } => {
            simulator::run(&cli.access(), kubelet_version, reporter).await.map(drop)
        }
    };
    reporter.finish(outcome, None)
}

async fn down(cli: &Cli, file: &Path, yes: bool, reporter: &Reporter) -> Result<()> {
    let (file, mut provider) = environment::converge(cli, file)?.open(reporter)?;
    if !yes {
        confirm(&provider.describe_down(), cli.command.format()).await?;
    }
    teardown::down(&file.name, &mut *provider, Deadline::after(cli.timeout), reporter).await
}

async fn confirm(action: &str, format: Format) -> Result<()> {
    if format == Format::Json || !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(Error::input(format!("this would {action}")).hint("pass --yes to confirm"));
    }
    print::prompt(&format!("This will {action}. Continue? [y/N] "));
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
    match answer.ok().flatten().and_then(io::Result::ok).unwrap_or_default().trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::input("not confirmed; nothing was changed")),
    }
}
