//! Works out what an apply and a prune would change, by the same decisions as a real run and by dry runs.

mod differ;
mod object_diff;
mod revisions;
mod text;

pub(crate) use self::differ::diff;
pub use self::{
    differ::DiffOptions,
    object_diff::{Diff, DiffKind, ObjectDiff},
    revisions::between_revisions,
};
