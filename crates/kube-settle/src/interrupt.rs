//! Lets the command line ask a run to stop, and wait while it tidies up.

use settle_core::Error;
use tokio::sync::watch;

#[derive(Debug, Clone, Default)]
pub(crate) struct Interrupt(watch::Sender<bool>);

/// Held for as long as there is something to tidy up.
pub(crate) struct Listener(watch::Receiver<bool>);

impl Interrupt {
    pub(crate) fn error() -> Error {
        Error::failed("interrupted").hint("running it again is safe")
    }

    pub(crate) fn is_raised(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) fn listen(&self) -> Listener {
        Listener(self.0.subscribe())
    }

    /// Returns when every listener has finished.
    pub(crate) async fn raise(&self) {
        self.0.send_replace(true);
        self.0.closed().await;
    }
}

impl Listener {
    pub(crate) async fn interrupted(&mut self) -> Error {
        if self.0.wait_for(|is_raised| *is_raised).await.is_err() {
            std::future::pending::<()>().await;
        }
        Interrupt::error()
    }
}
