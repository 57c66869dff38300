//! Renders charts with the real `helm`.
//!
//! `fetch` finds the program and the chart, a [`Chart`] holds both with the values, and a [`RenderContext`]
//! supplies what the chart may ask about the cluster.

mod chart;
mod context;
mod fetch;

pub use self::context::RenderContext;
pub(crate) use self::{
    chart::{Chart, RenderOptions},
    context::NextRelease,
};
