//! Carries out each command, by building its request and calling the library.

mod history;
mod init;
mod kubeconfig;
mod manual;
mod plan;
mod plan_file;
mod provision;
mod rollback;

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use clap::CommandFactory;
use settle_core::{
    Result,
    chart::Documents,
    cluster_file,
    event::{Reporter, Summary},
    yaml,
};
use settle_engine::{Confirmation, Interrupt, LogScope};
#[cfg(target_os = "linux")]
use settle_providers::local::nodes::simulated::simulator;

use super::{
    args::{Cli, Command, Format, ImageCommand, OwnershipArgs},
    environment,
    print::{self, OutputOptions},
    requests,
};
use crate::{
    api, injector, operator,
    request::{Apply, Converge, WaitMode},
};

/// What `plan --exit-code` exits with if anything would change.
pub(super) const CHANGES_FOUND: u8 = 4;

/// Runs the command, ends the stream of events, and returns the exit code.
pub(super) async fn run(cli: &Cli, interrupt: &Interrupt, reporter: &Reporter) -> u8 {
    if let Command::Provision(args) = &cli.command {
        return provision::run(cli, args, reporter).await;
    }
    // Some commands end the stream themselves, to put the cluster's phase in the summary. Ending it again does nothing.
    let outcome = reporter.finish(dispatch(cli, interrupt, reporter).await, None);
    match (&cli.command, &outcome) {
        (Command::Plan(args), Ok(summary))
            if args.exit_code && summary.created + summary.updated + summary.deleted > 0 =>
        {
            CHANGES_FOUND
        }
        _ => exit_code(&outcome),
    }
}

pub(super) fn exit_code(outcome: &Result<Summary>) -> u8 {
    outcome.as_ref().map_or_else(|error| error.class.exit_code(), |_| 0)
}

async fn dispatch(cli: &Cli, interrupt: &Interrupt, reporter: &Reporter) -> Result<()> {
    if let Some(path) = OutputOptions::of(cli).junit {
        print::junit::reserve(&path)?;
    }
    let converge =
        |file: &Path| Ok(Converge { interrupt: interrupt.clone(), ..requests::converge(cli, file)? });
    match &cli.command {
        Command::Init { cluster, name } => init::run(&cluster.file, name.as_deref(), reporter),
        Command::Up { cluster, only, yes, restart_missed, ownership, run, readiness, .. } => {
            let mut request = Converge {
                only: only.clone(),
                confirmation: confirmation(cli, *yes),
                restart_missed: *restart_missed,
                adopt: ownership.adopt,
                delete_data: ownership.delete_data,
                wait: !run.no_wait,
                logs: requests::logs(&run.logs),
                rollback_timeout: requests::rollback_timeout(cli, run),
                readiness: requests::readiness(readiness),
                ..converge(&cluster.file)?
            };
            if let Some(path) = &run.plan {
                request = plan_file::converge_request(plan_file::read(path, reporter).await?, request);
            }
            api::cluster::up(&request, None, reporter).await.map(drop)
        }
        Command::Lock { cluster, update } => {
            api::lock::lock(&converge(&cluster.file)?, *update, reporter).await
        }
        Command::Vendor { folder, cluster } => {
            api::lock::vendor(&converge(&cluster.file)?, folder, reporter).await
        }
        Command::Stop { cluster, .. } => api::cluster::stop(&converge(&cluster.file)?, reporter).await,
        Command::Image(ImageCommand::Load { archives, cluster, .. }) => {
            api::cluster::load_images(&converge(&cluster.file)?, archives, reporter).await
        }
        Command::Down { cluster, delete_args, .. } => {
            let request = Converge {
                confirmation: confirmation(cli, delete_args.yes),
                delete_data: delete_args.delete_data,
                logs: requests::logs(&delete_args.logs),
                ..converge(&cluster.file)?
            };
            api::cluster::down(&request, &mut None, reporter).await
        }
        Command::Kubeconfig { cluster, merge } => {
            kubeconfig::run(cli, &converge(&cluster.file)?, *merge, reporter).await
        }
        Command::Apply { input, name, prune, ownership, run, readiness, .. } => {
            let request = Apply {
                prune: *prune,
                wait: !run.no_wait,
                logs: requests::logs(&run.logs),
                rollback_timeout: requests::rollback_timeout(cli, run),
                readiness: requests::readiness(readiness),
                interrupt: interrupt.clone(),
                ..requests::apply(cli, input, name.as_deref(), ownership)?
            };
            let Some(path) = &run.plan else { return api::apply::run(&request, reporter).await };
            let plan = plan_file::read(path, reporter).await?;
            let request = plan_file::apply_request(&plan, request);
            api::apply::saved_plan(plan, &request, reporter).await
        }
        Command::Rollback(args) => {
            rollback::run(cli, args, confirmation(cli, args.yes), interrupt, reporter).await
        }
        Command::Plan(args) => plan::run(cli, args, reporter).await,
        Command::History { subject, diff, output } => {
            history::run(&requests::set(cli, subject, interrupt)?, diff, output.format, reporter).await
        }
        Command::List { all_namespaces, output } => {
            history::list(cli, *all_namespaces, output.format, reporter).await
        }
        Command::Template { input, name, live } => {
            let name = input.chart.chart.is_some().then_some(name.as_str());
            let request = requests::apply(cli, input, name, &OwnershipArgs::default())?;
            let objects = api::plan::objects(&request, !live, &converge, reporter).await?;
            print::result(&Documents::default().encode(&objects)?);
            Ok(())
        }
        Command::Test { name: Some(name), .. } => {
            let request =
                Apply { logs: LogScope::Jobs, interrupt: interrupt.clone(), ..requests::apply_nothing(cli) };
            api::chart_tests::of_release(name, &request, reporter).await
        }
        Command::Test { cluster, only, .. } => {
            let request = Converge { only: only.clone(), logs: LogScope::Jobs, ..converge(&cluster.file)? };
            api::chart_tests::of_cluster_file(&request, reporter).await
        }
        Command::Delete { name, input, delete_args, .. } => {
            let request = Apply {
                paths: input.paths.clone(),
                recursive: input.recursive,
                kustomizations: input.kustomizations.clone(),
                selector: input.selector.clone(),
                delete_data: delete_args.delete_data,
                logs: requests::logs(&delete_args.logs),
                interrupt: interrupt.clone(),
                ..requests::apply_nothing(cli)
            };
            let confirmation = confirmation(cli, delete_args.yes);
            match name {
                Some(name) => api::delete::set(name, &request, confirmation, reporter).await,
                None => api::delete::manifests(&request, confirmation, reporter).await,
            }
        }
        Command::Forget { file: Some(file), members, .. } => {
            api::cluster::forget(&converge(file)?, members, reporter).await
        }
        Command::Forget { name, members, .. } => {
            let request = Apply { interrupt: interrupt.clone(), ..requests::apply_nothing(cli) };
            api::apply::forget(name.as_deref().unwrap_or_default(), members, &request, reporter).await
        }
        Command::Wait { targets, readiness, .. } => api::wait::run(
            &requests::wait(cli, targets, readiness),
            WaitMode::UntilReady,
            &converge,
            reporter,
        )
        .await
        .map(drop),
        Command::Status { targets, readiness, offline: true, .. } => {
            api::offline::status(&requests::wait(cli, targets, readiness), reporter).await
        }
        Command::Status { targets, readiness, .. } => {
            api::wait::run(&requests::wait(cli, targets, readiness), WaitMode::Once, &converge, reporter)
                .await
                .map(drop)
        }
        Command::Provision(_) => {
            unreachable!("`run` handles this command, because it has exit codes of its own")
        }
        Command::Operator { manifests: Some(image), .. } => {
            for object in operator::manifests(image) {
                print::result(&format!("---\n{}", yaml::to_text(&object)?));
            }
            Ok(())
        }
        Command::Operator { listen, parallel, .. } => {
            let settings = operator::Settings {
                access: requests::kubeconfig(cli),
                namespace: cli.namespace.clone(),
                listen: *listen,
                parallel: parallel.get().into(),
                timeout: cli.timeout,
                cache: environment::cache()?,
                mirror: environment::mirror(),
            };
            operator::run(settings, interrupt, reporter).await
        }
        Command::Injector { settings, listen, certificate_lifetime } => {
            injector::run(
                &requests::kubeconfig(cli),
                settings,
                *listen,
                *certificate_lifetime,
                interrupt,
                reporter,
            )
            .await
        }
        Command::Schema => {
            print::result(&format!("{:#}\n", cluster_file::schema()));
            Ok(())
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "settle", &mut script);
            print::result(&String::from_utf8_lossy(&script));
            Ok(())
        }
        Command::Manual { markdown } => {
            print::result(&if *markdown { manual::markdown() } else { manual::roff() });
            Ok(())
        }
        #[cfg(not(target_os = "linux"))]
        Command::SimulateNodes => Err(settle_providers::local_needs_linux()),
        #[cfg(target_os = "linux")]
        Command::SimulateNodes => simulator::run(&requests::kubeconfig(cli), reporter).await.map(drop),
    }
}

/// Returns how a removal is confirmed. The user is asked only on a terminal, and never in the middle of JSON output.
fn confirmation(cli: &Cli, yes: bool) -> Confirmation {
    let can_ask = OutputOptions::of(cli).format == Format::Text
        && io::stdin().is_terminal()
        && io::stderr().is_terminal();
    if yes {
        Confirmation::Given
    } else if can_ask {
        Confirmation::Ask(print::ask)
    } else {
        Confirmation::Withheld
    }
}
