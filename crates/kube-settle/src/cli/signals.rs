//! Hears SIGINT and SIGTERM.

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

/// A process that a signal has ended exits with this plus the signal's number, as shells report it.
const SIGNAL_EXIT_BASE: u8 = 128;
const SIGINT: u8 = 2;
const SIGTERM: u8 = 15;

/// The exit codes of the signals that have come so far. A signal is not missed while nobody waits for it.
#[derive(Clone)]
pub(super) struct Signals(watch::Receiver<Vec<u8>>);

impl Signals {
    pub(super) fn listen() -> Self {
        let (sender, receiver) = watch::channel(Vec::new());
        if let (Ok(mut interrupt), Ok(mut terminate)) =
            (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
        {
            tokio::spawn(async move {
                loop {
                    let number = tokio::select! {
                        _ = interrupt.recv() => SIGINT,
                        _ = terminate.recv() => SIGTERM,
                    };
                    sender.send_modify(|codes| codes.push(SIGNAL_EXIT_BASE + number));
                }
            });
        }
        Self(receiver)
    }

    /// Waits until `count` signals have come in all, and returns the exit code for the first.
    pub(super) async fn until(&self, count: usize) -> u8 {
        let mut codes = self.0.clone();
        let first = codes.wait_for(|codes| codes.len() >= count).await.map(|codes| codes.first().copied());
        match first {
            Ok(Some(code)) => code,
            _ => std::future::pending().await,
        }
    }
}
