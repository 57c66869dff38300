//! The requests of the public API. They are plain data; `api` carries them out.

mod apply;
mod converge;
mod readiness;
mod stray_flags;
mod wait;

pub use self::{apply::Apply, converge::Converge, readiness::Readiness, wait::Wait};
pub(crate) use self::{
    apply::ChartRequest, converge::ClusterResource, stray_flags::StrayFlags, wait::WaitMode,
};
