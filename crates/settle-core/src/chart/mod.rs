//! Turns what Helm renders into objects that can be applied, and keeps Helm's own account of each release.
//!
//! A release has one [`Record`] for each revision, which Helm and Settle both read and write. A [`History`] is all of
//! them. The records that Settle has written also hold a [`Provenance`], from which a later run can tell that nothing has
//! changed without rendering again. A [`Release`] says what one run is to do about the records.

pub mod crds;
mod delete_hooks;
mod documents;
pub mod flaws;
pub mod generated;
mod history;
mod hooks;
mod operation;
mod provenance;
mod record;
mod release;
mod rollback;

pub use self::{
    delete_hooks::DeleteHooks,
    documents::{Documents, is_from_subchart},
    history::{ForeignChanges, History},
    hooks::{DueHooks, arrange, hooks_for, is_hook, must_run_again},
    operation::Operation,
    provenance::{Provenance, Rendering},
    record::{Record, Status},
    release::{AppliedRelease, RecordUpdate, Release},
    rollback::StoredChart,
};
pub use crate::{
    hook::{Hook, HookPhase},
    release_mark::{ReleaseId, ReleaseMark},
};

#[cfg(test)]
mod tests;
