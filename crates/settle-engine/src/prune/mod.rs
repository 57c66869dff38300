//! Takes members out of a set: it deletes them with all that this involves, or only gives them up.

mod credentials;
mod forget;
mod hooks;
mod named;
mod pruner;

pub use self::forget::Selection;
pub(crate) use self::{
    forget::forget,
    hooks::{ChartHooks, TEST, prepare_hooks, stored_hooks},
    named::delete_named,
    pruner::{delete_hook_objects, prune, refuse_leftovers, warn_of_foreign_releases},
};
