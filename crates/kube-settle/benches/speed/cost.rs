//! What one run has cost, and the median of several.

use std::fmt;

#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub(crate) seconds: f64,
    /// The CPU time of the tool, in seconds.
    pub(crate) cpu: f64,
    /// The CPU time of the API server during the run, in seconds.
    pub(crate) server_cpu: f64,
    pub(crate) megabytes: f64,
    pub(crate) requests: f64,
}

impl Cost {
    pub(crate) fn median(costs: &[Self]) -> Self {
        let of = |part: fn(&Self) -> f64| median(costs.iter().map(part));
        Self {
            seconds: of(|cost| cost.seconds),
            cpu: of(|cost| cost.cpu),
            server_cpu: of(|cost| cost.server_cpu),
            megabytes: of(|cost| cost.megabytes),
            requests: of(|cost| cost.requests),
        }
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seconds, cpu, server_cpu, megabytes, requests } = self;
        write!(
            f,
            "{seconds:7.3} s, CPU {cpu:6.2} s (server {server_cpu:6.2} s), {megabytes:4.0} MB, {requests:6} requests"
        )
    }
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
