//! The stretch of time for which a verdict must hold without a break.

use std::time::Duration;

use settle_core::{event::Reporter, text};
use tokio::time::Instant;

pub(super) struct StabilityWindow {
    length: Duration,
    ends: Option<Instant>,
    /// The verdict has been seen not to hold, so what timestamps say of the past no longer counts.
    has_broken: bool,
}

impl StabilityWindow {
    pub(super) fn new(length: Duration) -> Self {
        Self { length, ends: None, has_broken: false }
    }

    /// `held_for` tells how long the verdict had visibly held before the run looked.
    pub(super) fn hold(&mut self, held_for: impl FnOnce() -> Duration, reporter: &Reporter) {
        if self.ends.is_none() {
            let rest = if self.has_broken || self.length.is_zero() {
                self.length
            } else {
                self.length.saturating_sub(held_for())
            };
            if !rest.is_zero() {
                reporter.note(format!("ready; it must stay so for {}", text::duration(rest)));
            }
            self.ends = Some(Instant::now() + rest);
        }
    }

    /// `is_certain` is false if the verdict merely is not known yet.
    pub(super) fn interrupt(&mut self, is_certain: bool) {
        self.has_broken |= self.ends.take().is_some() || is_certain;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.length.is_zero()
    }

    pub(super) fn is_running(&self) -> bool {
        self.ends.is_some() && !self.is_empty()
    }

    pub(super) fn is_over(&self) -> bool {
        self.ends.is_some_and(|end| end <= Instant::now())
    }

    pub(super) fn shortfall(&self) -> Option<String> {
        self.is_running().then(|| format!("it had not yet been stable for {}", text::duration(self.length)))
    }
}
