//! The choices with which a file is parsed.

use super::{budget::Budget, variables::Variables};

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Lines are recorded for values up to this many levels down.
    pub line_depth: usize,
    /// If this is set, references such as `${NAME}` are filled in.
    pub variables: Option<Variables<'a>>,
    /// A variable that is not set is no error, and is listed in [`Document::unset`](super::Document::unset).
    pub allows_unset: bool,
    /// The limits that the file shares with the others of its run. Without this, it has them to itself.
    pub budget: Option<&'a Budget>,
    /// Each document is a Kubernetes object or a list of them, and no object may be larger than an API server accepts.
    pub holds_objects: bool,
    /// The last line counts as ending in a line break, as it does when kubectl reads manifests.
    pub ends_last_line: bool,
}
