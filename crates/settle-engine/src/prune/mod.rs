//! Takes members out of a set: it deletes them with all that this involves, or only gives them up.

mod credentials;
mod forget;
mod hooks;
mod pruner;

pub use self::forget::Selection;
pub(crate) use self::{
    forget::forget,
    pruner::{prune, refuse_leftovers},
};
