//! Finds out whether admission webhooks serve.
//!
//! A ready pod proves neither the route to a webhook nor its CA bundle, so a webhook is probed through the API server.
//! [`settle_core::admission::probe`] explains how. Asking about a webhook starts whichever probe is needed, and the
//! result arrives later as an input of the run.

mod lookup;
mod prober;
mod sample;
mod task;

pub(crate) use self::{
    lookup::{has_pods_behind, live_configurations},
    prober::{ProbeOptions, Prober, WebhookHealth},
    task::{ProbeKey, ProbeReport, ProbeTask},
};
