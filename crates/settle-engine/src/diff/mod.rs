//! Works out what an apply and a prune would change, by the same decisions as a real run and by dry runs.

mod basis;
mod differ;
mod object_diff;
mod options;
mod review;
mod revisions;
mod text;
mod writes;

pub(crate) use self::{differ::diff, review::check_reviewed};
pub use self::{
    object_diff::{Diff, DiffKind, ObjectDiff},
    options::{DiffOptions, Pruning},
    revisions::between_revisions,
};
