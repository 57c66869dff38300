//! The `settle` command. No part of the library's API.

mod args;
mod environment;
mod init;
mod kubeconfig;
mod manual;
mod plan;
mod print;
mod provision;

use std::{
    io::{self, IsTerminal},
    path::Path,
    pin::pin,
    process::ExitCode,
};

use clap::{CommandFactory, Parser};
use settle_core::{
    Error, Result,
    event::{Reporter, Summary},
    inventory::Set,
};
use settle_kube::Client;
use settle_providers::local::{real::internal, simulator};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use self::args::{Cli, Command, DeleteArgs, Format, ImageCommand};
use crate::{
    Apply, Converge,
    apply::loose_addon,
    consent::Confirmation,
    deadline::Deadline,
    engine::{CLEANUP_TIMEOUT, RunMode},
    injector,
    interrupt::Interrupt,
    operator,
    teardown::Teardown,
};

/// As much as the main thread has, since the operator runs the same code on others.
const STACK: usize = 8 << 20;

pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|word| word == internal::COMMAND) {
        return run_for_local_provider();
    }
    let cli = Cli::parse();
    if cli.verbose {
        environment::log_requests();
    }
    let reporter = print::reporter(&cli);
    let runtime =
        match tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK).build() {
            Ok(runtime) => runtime,
            Err(error) => {
                return exit_code(
                    &cli,
                    reporter.finish(Err(Error::failed(format!("cannot start: {error}"))), None),
                );
            }
        };
    let code = runtime.block_on(async {
        let interrupt = Interrupt::default();
        let mut run = pin!(async {
            match &cli.command {
                Command::Provision(args) => provision::run(&cli, args, &reporter).await,
                _ => exit_code(&cli, run(&cli, &interrupt, &reporter).await),
            }
        });
        let number = tokio::select! {
            code = &mut run => return code,
            number = interruption() => number,
        };
        // A second signal does not wait for the tidying up.
        tokio::select! {
            _ = run => {}
            _ = timeout(CLEANUP_TIMEOUT * 2, interrupt.raise()) => {}
            _ = interruption() => {}
        }
        let _reported = reporter.finish(Err(Interrupt::error()), None);
        ExitCode::from(128 + number)
    });
    // A thread may be blocked on standard input.
    runtime.shutdown_background();
    code
}

/// The processes of real nodes enter namespaces, which they can do only before a runtime has started threads.
#[expect(clippy::print_stderr, reason = "their output is a log, and no event stream")]
fn run_for_local_provider() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(2).collect();
    match internal::run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            error.class.exit_code().into()
        }
    }
}

fn exit_code(cli: &Cli, outcome: Result<Summary>) -> ExitCode {
    match (outcome, &cli.command) {
        (Err(error), _) => error.class.exit_code().into(),
        _ if print::is_result_lost() => ExitCode::FAILURE,
        (Ok(Summary { created, updated, deleted, .. }), Command::Plan(args))
            if args.exit_code && created + updated + deleted > 0 =>
        {
            4.into()
        }
        _ => ExitCode::SUCCESS,
    }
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

async fn run(cli: &Cli, interrupt: &Interrupt, reporter: &Reporter) -> Result<Summary> {
    if let Some(Err(error)) = cli.command.junit().map(print::junit::reserve) {
        return reporter.finish(Err(error), None);
    }
    let for_cluster = |file: &Path| environment::converge(cli, file);
    let outcome = match &cli.command {
        Command::Up { cluster, only, yes, restart_missed, ownership, no_wait, readiness, .. } => {
            match for_cluster(&cluster.file) {
                Ok(request) => {
                    let request = Converge {
                        consent: consent(cli, *yes),
                        restart_missed: *restart_missed,
                        only: only.clone(),
                        adopt: ownership.adopt,
                        delete_data: ownership.delete_data,
                        wait: !no_wait,
                        readiness: readiness.readiness(),
                        interrupt: interrupt.clone(),
                        ..request
                    };
                    return request.up(None, reporter).await;
                }
                Err(error) => Err(error),
            }
        }
        Command::Apply { input, name, prune, ownership, no_wait, readiness, .. } => {
            let request = Apply {
                name: name.clone(),
                prune: *prune,
                adopt: ownership.adopt,
                delete_data: ownership.delete_data,
                interrupt: interrupt.clone(),
                namespace: cli.namespace.clone(),
                wait: !no_wait,
                readiness: readiness.readiness(),
                timeout: cli.timeout(),
                kubeconfig: cli.kubeconfig.clone(),
                context: cli.context.clone(),
                ..input.request()
            };
            return request.run(reporter).await;
        }
        Command::Wait { targets, readiness, .. } => {
            return cli.wait(targets, readiness).run(RunMode::Wait, &for_cluster, reporter).await;
        }
        Command::Status { targets, readiness, offline: true, .. } => {
            cli.wait(targets, readiness).offline(reporter).await
        }
        Command::Status { targets, readiness, .. } => {
            return cli.wait(targets, readiness).run(RunMode::Status, &for_cluster, reporter).await;
        }
        Command::Down { cluster, delete_args, .. } => {
            down(cli, &cluster.file, delete_args, interrupt, reporter).await
        }
        Command::Init { cluster, name } => init::run(&cluster.file, name.as_deref(), reporter),
        Command::Stop { cluster, .. } => async { for_cluster(&cluster.file)?.stop(reporter).await }.await,
        Command::Image(ImageCommand::Load { archives, cluster, .. }) => {
            async { for_cluster(&cluster.file)?.load_images(archives, reporter).await }.await
        }
        Command::Delete { name, delete_args, .. } => {
            let (consent, deadline) = (consent(cli, delete_args.yes), Deadline::after(cli.timeout()));
            delete(
                cli,
                name,
                Teardown { consent, deletes_data: delete_args.delete_data, deadline, interrupt, reporter },
            )
            .await
        }
        Command::Kubeconfig { cluster, merge } => kubeconfig::run(cli, &cluster.file, *merge, reporter).await,
        Command::Plan(args) => plan::run(cli, args, reporter).await,
        Command::Injector { settings, listen, certificate_lifetime } => {
            injector::run(&cli.access(), settings, *listen, *certificate_lifetime, interrupt, reporter).await
        }
        Command::Schema => {
            print::result(&format!("{:#}\n", settle_core::cluster_file::schema()));
            Ok(())
        }
        Command::Manual { markdown } => {
            print::result(&if *markdown { manual::markdown() } else { manual::roff() });
            Ok(())
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "settle", &mut script);
            print::result(&String::from_utf8_lossy(&script));
            Ok(())
        }
        Command::SimulateNodes => simulator::run(&cli.access(), reporter).await.map(drop),
        Command::Operator { manifests: Some(image), .. } => operator::manifests(image)
            .iter()
            .map(print::to_yaml)
            .try_for_each(|object| object.map(|text| print::result(&format!("---\n{text}")))),
        Command::Operator { listen, parallel, .. } => {
            let settings = |cache| operator::Settings {
                access: cli.access(),
                namespace: cli.namespace.clone(),
                listen: *listen,
                parallel: parallel.get().into(),
                timeout: cli.timeout,
                cache,
                mirror: environment::mirror(),
            };
            async { operator::run(settings(environment::cache()?), interrupt, reporter).await }.await
        }
        // It has an exit code of its own, and so is started by `main`.
        Command::Provision(_) => Ok(()),
    };
    reporter.finish(outcome, None)
}

async fn down(
    cli: &Cli,
    file: &Path,
    delete_args: &DeleteArgs,
    interrupt: &Interrupt,
    reporter: &Reporter,
) -> Result<()> {
    let request = Converge {
        consent: consent(cli, delete_args.yes),
        delete_data: delete_args.delete_data,
        interrupt: interrupt.clone(),
        ..environment::converge(cli, file)?
    };
    request.down(&mut None, reporter).await
}

async fn delete(cli: &Cli, name: &str, teardown: Teardown<'_>) -> Result<()> {
    let client = teardown
        .deadline
        .bound("getting credentials", Client::connect(&cli.access(), teardown.reporter))
        .await?;
    let namespace = loose_addon(Vec::new(), cli.namespace.as_deref(), client.namespace())?.namespace;
    teardown.delete(&client, &Set::named(name, &namespace)?).await
}

fn consent(cli: &Cli, yes: bool) -> Confirmation {
    match cli.command.format() {
        _ if yes => Confirmation::Given,
        Format::Text if io::stdin().is_terminal() && io::stderr().is_terminal() => {
            Confirmation::Ask(print::ask)
        }
        _ => Confirmation::Withheld,
    }
}
