//! The stretch of time for which everything must stay ready without a break.

use std::time::Duration;

use tokio::time::Instant;

/// For how long things may be out of sight without breaking the window. That is enough to list them again after a proxy has
/// cut a watch, and the list shows whether anything was missed.
const MAX_BLIND_SPOT: Duration = Duration::from_secs(2);

/// Says what must stay ready for the length of the window.
#[derive(Debug, Clone, Copy)]
pub(crate) enum StabilityScope {
    /// Every verdict must be stable, and the run must watch the whole window itself.
    Everything,
    /// Only the cluster as a whole must be stable. The time for which it has visibly been stable before the run counts,
    /// up to the time for which the API server has been serving.
    Cluster { api_server_uptime: Duration },
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum WindowState {
    /// The run has not yet seen whether things are ready, so their timestamps can still vouch for the past.
    NotStarted,
    Running {
        ends: Instant,
        /// Since when it has not been known whether things are still ready.
        blind_since: Option<Instant>,
    },
    /// The run has seen that something was not ready, so only a whole window will do.
    Broken,
}

/// Times how long things have been ready.
#[derive(Debug)]
pub(crate) struct StabilityWindow {
    pub(crate) length: Duration,
    pub(crate) scope: StabilityScope,
    state: WindowState,
}

impl StabilityWindow {
    pub(crate) fn new(length: Duration, scope: StabilityScope) -> Self {
        Self { length, scope, state: WindowState::NotStarted }
    }

    /// Returns a window of no length, which is over as soon as everything is ready.
    pub(crate) fn none() -> Self {
        Self::new(Duration::ZERO, StabilityScope::Everything)
    }

    /// Records that things are ready now. `stable_before` tells for how long they had visibly been ready before the run
    /// looked. If this starts a wait, it returns how long that will be.
    pub(crate) fn on_ready(
        &mut self,
        now: Instant,
        stable_before: impl FnOnce() -> Duration,
    ) -> Option<Duration> {
        let remaining = match self.state {
            WindowState::Running { blind_since: Some(since), .. } if now - since > MAX_BLIND_SPOT => {
                self.length
            }
            WindowState::Running { ref mut blind_since, .. } => {
                *blind_since = None;
                return None;
            }
            WindowState::NotStarted if !self.length.is_zero() => self.length.saturating_sub(stable_before()),
            WindowState::NotStarted | WindowState::Broken => self.length,
        };
        self.state = WindowState::Running { ends: now + remaining, blind_since: None };
        (!remaining.is_zero()).then_some(remaining)
    }

    /// Records that something is known not to be ready.
    pub(crate) fn on_unready(&mut self) {
        self.state = WindowState::Broken;
    }

    /// Records that things may not have been ready. That breaks a window which has started.
    pub(crate) fn on_doubt(&mut self) {
        if self.state != WindowState::NotStarted {
            self.state = WindowState::Broken;
        }
    }

    /// Records that things cannot be seen just now. That breaks a window which has started, unless it is soon over.
    pub(crate) fn on_blind_spot(&mut self, now: Instant) {
        if let WindowState::Running { blind_since, .. } = &mut self.state {
            blind_since.get_or_insert(now);
        }
    }

    /// Returns true if the window has a length, and things have been ready since it started.
    pub(crate) fn is_running(&self) -> bool {
        matches!(self.state, WindowState::Running { .. }) && !self.length.is_zero()
    }

    pub(crate) fn is_over(&self, now: Instant) -> bool {
        matches!(self.state, WindowState::Running { ends, blind_since: None } if ends <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn the_past_shortens_the_window_only_until_a_break_is_seen() {
        let start = Instant::now();
        let mut window = StabilityWindow::new(seconds(5), StabilityScope::Everything);
        window.on_doubt();
        assert_eq!(window.on_ready(start, || seconds(3)), Some(seconds(2)));
        assert!(!window.is_over(start + seconds(1)) && window.is_over(start + seconds(2)));

        window.on_doubt();
        assert!(!window.is_over(start + seconds(60)));
        assert_eq!(window.on_ready(start + seconds(60), || seconds(3)), Some(seconds(5)));
    }

    #[test]
    fn only_a_long_blind_spot_starts_the_window_again() {
        let start = Instant::now();
        let mut window = StabilityWindow::new(seconds(5), StabilityScope::Everything);
        window.on_ready(start, Duration::default);
        window.on_blind_spot(start + seconds(4));
        assert!(!window.is_over(start + seconds(5)));
        assert_eq!(window.on_ready(start + seconds(5), Duration::default), None);
        assert!(window.is_over(start + seconds(5)));

        window.on_blind_spot(start + seconds(5));
        assert_eq!(window.on_ready(start + seconds(8), Duration::default), Some(seconds(5)));
    }
}
