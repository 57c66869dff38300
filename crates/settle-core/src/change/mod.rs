//! Decides what to do about an object that exists: nothing, update it, make it anew, or leave it to its owner.

mod decide;
mod fields;
mod policy;
mod recreate;
mod takeover;

pub use self::{
    decide::{ADOPT_HINT, ObjectUpdate, WriteDecision, decide},
    fields::{IGNORE_ANNOTATION, names_any_field},
    policy::WritePolicy,
    recreate::{RECREATE_ANNOTATION, may_recreate},
    takeover::{other_owner, without_inherited},
};
