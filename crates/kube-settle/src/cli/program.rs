//! The life of the `settle` process: its runtime, its signals and its exit code.

use std::{env, ffi::OsString, pin::pin, process::ExitCode};

use clap::Parser;
use settle_core::{Error, event::Reporter};
use settle_engine::{CLEANUP_TIMEOUT, Interrupt};
use settle_providers::local::nodes::real::internal;
use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use super::{args::Cli, commands, logging, print};

/// Worker threads get as much stack as the main thread has, since the operator runs the same code on them.
const STACK_SIZE: usize = 8 << 20;
/// A process that a signal has ended exits with this plus the signal's number, as shells report it.
const SIGNAL_EXIT_BASE: u8 = 128;
const SIGINT: u8 = 2;
const SIGTERM: u8 = 15;

pub fn main() -> ExitCode {
    if env::args_os().nth(1).is_some_and(|word| word == internal::COMMAND) {
        return run_local_process();
    }
    let cli = Cli::parse();
    let reporter = print::reporter(&cli);
    let runtime = logging::init(cli.verbose).and_then(|()| {
        let runtime = Builder::new_multi_thread().enable_all().thread_stack_size(STACK_SIZE).build();
        runtime.map_err(|error| Error::failed(format!("cannot start: {error}")))
    });
    let runtime = match runtime {
        Ok(runtime) => runtime,
        Err(error) => return commands::exit_code(&reporter.finish(Err(error), None)),
    };
    let code = runtime.block_on(run_until_signalled(&cli, &reporter));
    // A thread may be blocked on standard input, so the runtime is not waited for.
    runtime.shutdown_background();
    code
}

/// Runs the command. The first signal asks it to stop and clean up, and a second one does not wait for that.
async fn run_until_signalled(cli: &Cli, reporter: &Reporter) -> ExitCode {
    let interrupt = Interrupt::default();
    let mut command = pin!(commands::run(cli, &interrupt, reporter));
    let signal_number = tokio::select! {
        code = &mut command => return code,
        number = next_signal() => number,
    };
    tokio::select! {
        _ = command => {}
        _ = timeout(CLEANUP_TIMEOUT * 2, interrupt.raise()) => {}
        _ = next_signal() => {}
    }
    // This reports nothing if the command has ended the stream of events itself.
    let _ = reporter.finish(Err(Interrupt::error()), None);
    ExitCode::from(SIGNAL_EXIT_BASE + signal_number)
}

/// Waits for SIGINT or SIGTERM, and returns its number.
async fn next_signal() -> u8 {
    let (Ok(mut interrupt), Ok(mut terminate)) =
        (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
    else {
        return std::future::pending().await;
    };
    tokio::select! {
        _ = interrupt.recv() => SIGINT,
        _ = terminate.recv() => SIGTERM,
    }
}

/// Runs one of the processes that make up a local cluster's real nodes. They enter namespaces, which a process can do
/// only before a runtime has started threads.
#[expect(clippy::print_stderr, reason = "their output is a log, and no event stream")]
fn run_local_process() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(2).collect();
    match internal::run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            error.class.exit_code().into()
        }
    }
}
