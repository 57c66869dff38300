//! Asks the user to confirm something.

use std::io;

use futures::future::BoxFuture;
use settle_core::text::printable;

use super::{live, queue, streams::progress};

/// Asks on the terminal whether to go ahead with `action`. Any answer but yes, or none at all, counts as no.
pub(in crate::cli) fn ask(action: String) -> BoxFuture<'static, bool> {
    Box::pin(async move {
        queue::flush().await;
        let _hidden = live::hide();
        queue::push(move || progress(&printable(&format!("This will {action}. Continue? [y/N] "))));
        let Ok(Some(Ok(answer))) = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await else {
            return false;
        };
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
    })
}
