//! Sets up the log that `-v`, `-vv` and `SETTLE_LOG` ask for. It goes to standard error.

use settle_core::{Error, Result};
use tracing::Level;
use tracing_subscriber::{
    filter::{Targets, filter_fn},
    fmt,
    prelude::*,
};

use super::{environment, print::LogWriter};

/// The module that logs each request to the API server.
const REQUEST_TARGET: &str = "settle_kube::request";

/// Starts logging, if anything asks for it. `verbosity` is the number of `-v` flags, and `SETTLE_LOG` overrides it.
pub(super) fn init(verbosity: u8) -> Result<()> {
    let targets = match (environment::log_filter(), verbosity) {
        (Some(filter), _) => filter.parse().map_err(|error| {
            Error::input(format!("cannot use SETTLE_LOG: {error}")).hint(
                "write a level such as `debug`, or a list such as `settle_engine=debug,settle_kube=off`",
            )
        })?,
        (None, 0) => return Ok(()),
        (None, 1) => Targets::new().with_target(REQUEST_TARGET, Level::DEBUG),
        (None, _) => Targets::new().with_default(Level::DEBUG),
    };
    // Only Settle's own crates may log, whatever is asked for. A library's output may hold headers or bodies.
    let own_crates =
        filter_fn(|metadata| ["settle_", "kube_settle"].iter().any(|own| metadata.target().starts_with(own)));
    let lines = fmt::layer()
        .with_writer(|| LogWriter)
        .with_target(false)
        .with_level(false)
        .with_timer(fmt::time::uptime());
    tracing_subscriber::registry().with(lines).with(targets).with(own_crates).init();
    Ok(())
}
