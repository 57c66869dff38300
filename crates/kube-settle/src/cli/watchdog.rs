//! Ends the process if the command is blocked when it ought to stop.
//!
//! The command watches its own deadline and signals. It cannot while it is blocked in a read, as it is when a kubeconfig or
//! a cluster file is a pipe that nobody writes to.

use std::{convert::Infallible, process, time::Duration};

use settle_core::event::Reporter;
use settle_engine::{Deadline, Interrupt};
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, sleep_until, timeout},
};

use super::{print, signals::Signals};

/// How long the command has to answer one ping.
const PING_TIMEOUT: Duration = Duration::from_millis(500);
/// A command that misses this many pings in a row is blocked. One is not enough, as the whole process may have been stopped.
const MAX_MISSED_PINGS: usize = 4;

/// Starts the watchdog on another thread, and answers its pings. It must be polled by the command's own task.
pub(super) fn start(
    deadline: Option<Deadline>,
    signals: &Signals,
    reporter: &Reporter,
) -> impl Future<Output = Infallible> + use<> {
    let (sender, mut pings) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
    tokio::spawn(watch(deadline, signals.clone(), sender, reporter.clone()));
    async move {
        while let Some(ping) = pings.recv().await {
            let _ = ping.send(());
        }
        std::future::pending().await
    }
}

async fn watch(
    deadline: Option<Deadline>,
    signals: Signals,
    pings: mpsc::UnboundedSender<oneshot::Sender<()>>,
    reporter: Reporter,
) {
    let missed_deadline = async {
        let Some(deadline) = deadline else { return std::future::pending().await };
        sleep_until(deadline.at).await;
        deadline
            .missed("still blocked on a file")
            .hint("is a file that you named a pipe with nothing at its other end?")
    };
    let (error, code) = tokio::select! {
        code = signals.until(1) => (Interrupt::error(), code),
        error = missed_deadline => {
            let code = error.class.exit_code();
            (error, code)
        }
    };
    let mut missed = 0;
    while missed < MAX_MISSED_PINGS {
        let (ping, answer) = oneshot::channel();
        if pings.send(ping).is_err() {
            return;
        }
        if timeout(PING_TIMEOUT, answer).await.is_ok() {
            missed = 0;
            sleep(PING_TIMEOUT).await;
        } else {
            missed += 1;
        }
    }
    let _ = reporter.finish(Err(error), None);
    print::flush_unless_stuck().await;
    process::exit(code.into());
}
