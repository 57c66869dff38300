//! Renders charts with the real `helm`, exactly as `helm upgrade --install` would.
//!
//! Helm runs as a dry run, with its history in memory and a local proxy as its cluster. So it writes nothing and needs no
//! credentials, and Settle decides which revision it renders and which APIs it sees.
//!
//! The modules are listed in order. Each imports only from those above it.

// A chart and its values, as read without a cluster.
mod files;
mod memory_file;
mod program;

mod fetch;
mod values;

mod chart;

// What a chart may know of the cluster.
mod apis;
mod context;
mod lookups;
mod proxy;

// One render, with its generated values settled.
mod command;
mod crd_files;
mod probes;

mod generated;
mod render;

// Which revision a chart is at, and whether it must be rendered at all.
mod reuse;
mod revision;

// What is done to the objects before they are applied.
mod foreign_crds;
mod mending;

// All of that, for the charts of one run.
mod addons;

pub use self::{
    addons::StandaloneChart,
    chart::ChartSpec,
    context::{Purpose, RenderContext},
};
pub(crate) use self::{
    addons::render_all,
    chart::{Chart, Edits},
    fetch::chart as fetch_chart,
};
