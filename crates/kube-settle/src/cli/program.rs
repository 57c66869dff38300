//! The life of the `settle` process: its runtime, its signals and its exit code.

use std::{pin::pin, process::ExitCode};

use clap::Parser;
use settle_core::{Error, event::Reporter};
use settle_engine::{CLEANUP_TIMEOUT, DEFAULT_TIMEOUT, Deadline, Interrupt};
#[cfg(target_os = "linux")]
use settle_providers::local::nodes::real::internal;
use tokio::{
    runtime::Builder,
    time::{sleep_until, timeout},
};

use super::{
    args::{Cli, Command},
    commands::{self, CHANGES_FOUND},
    logging, print, requests,
    signals::Signals,
    watchdog,
};
use crate::cluster::LONG_TIMEOUT;

/// Worker threads get as much stack as the main thread has, since the operator runs the same code on them.
const STACK_SIZE: usize = 8 << 20;
/// The exit code of a command that has succeeded, and could not print its result.
const RESULT_LOST: u8 = 1;

pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if std::env::args_os().nth(1).is_some_and(|word| word == internal::COMMAND) {
        return run_local_process();
    }
    let cli = Cli::parse();
    let cli = Cli { command: cli.command.with_dry_run_as_plan(), ..cli };
    let reporter = print::reporter(&cli);
    let runtime = logging::init(cli.verbose).and_then(|()| {
        let runtime = Builder::new_multi_thread().enable_all().thread_stack_size(STACK_SIZE).build();
        runtime.map_err(|error| Error::failed(format!("cannot start: {error}")))
    });
    let runtime = match runtime {
        Ok(runtime) => runtime,
        Err(error) => {
            let code = commands::exit_code(&reporter.finish(Err(error), None));
            futures::executor::block_on(print::flush());
            return code.into();
        }
    };
    let code = runtime.block_on(run_and_print(&cli, &reporter));
    // A thread may be blocked on standard input, so the runtime is not waited for.
    runtime.shutdown_background();
    code.into()
}

/// Runs the command, and waits until its output has been read. After the deadline or a signal, it waits only while the
/// output is moving.
async fn run_and_print(cli: &Cli, reporter: &Reporter) -> u8 {
    let signals = Signals::listen();
    // A timeout of zero asks for one look.
    let timeout = cli.timeout.filter(|timeout| !timeout.is_zero());
    let output_deadline = Deadline::after(timeout.unwrap_or(DEFAULT_TIMEOUT));
    let is_server =
        matches!(cli.command, Command::Operator { .. } | Command::Injector { .. } | Command::SimulateNodes);
    let for_rollback = match &cli.command {
        Command::Up { run, .. } | Command::Apply { run, .. } => requests::rollback_timeout(cli, run),
        _ => None,
    };
    let longest = timeout.unwrap_or(LONG_TIMEOUT).saturating_add(for_rollback.unwrap_or_default());
    let latest_deadline = (!is_server).then(|| Deadline::after(longest));
    let pings = watchdog::start(latest_deadline, &signals, reporter);
    let code = tokio::select! {
        code = run_until_signalled(cli, &signals, reporter) => code,
        never = pings => match never {},
    };

    let is_written = tokio::select! {
        is_written = print::flush() => is_written,
        _ = signals.until(1) => print::flush_unless_stuck().await,
        () = sleep_until(output_deadline.at) => print::flush_unless_stuck().await,
    };
    let is_result_lost = !is_written || print::is_result_lost();
    if is_result_lost && [0, CHANGES_FOUND].contains(&code) { RESULT_LOST } else { code }
}

/// Runs the command. The first signal asks it to stop and clean up, and a second one does not wait for that.
async fn run_until_signalled(cli: &Cli, signals: &Signals, reporter: &Reporter) -> u8 {
    let interrupt = Interrupt::default();
    let mut command = pin!(commands::run(cli, &interrupt, reporter));
    let code = tokio::select! {
        code = &mut command => return code,
        code = signals.until(1) => code,
    };
    tokio::select! {
        _ = command => {}
        _ = timeout(CLEANUP_TIMEOUT * 2, interrupt.raise()) => {}
        _ = signals.until(2) => {}
    }
    // This reports nothing if the command has ended the stream of events itself.
    let _ = reporter.finish(Err(Interrupt::error()), None);
    code
}

/// Runs one of the processes that make up a local cluster's real nodes. They enter namespaces, which a process can do
/// only before a runtime has started threads.
#[cfg(target_os = "linux")]
#[expect(clippy::print_stderr, reason = "their output is a log, and no event stream")]
fn run_local_process() -> ExitCode {
    let arguments: Vec<std::ffi::OsString> = std::env::args_os().skip(2).collect();
    match internal::run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            error.class.exit_code().into()
        }
    }
}
