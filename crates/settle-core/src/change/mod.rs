//! Decides what to do about an object that exists: nothing, update it, make it anew, or leave it to its owner.

mod admissions_enforcer;
mod decide;
mod fields;
mod interference;
mod leftovers;
mod managed_fields;
mod placeholders;
mod policy;
mod recreate;
mod remnant;
pub mod sharing;
mod takeover;

pub use self::{
    decide::{ADOPT_HINT, ObjectUpdate, WriteDecision, decide},
    fields::{IGNORE_ANNOTATION, names_any_field},
    interference::{Fingerprint, Interference, interference},
    managed_fields::{in_version, overlay, without_dropped},
    placeholders::remove_placeholders,
    policy::WritePolicy,
    recreate::{RECREATE_ANNOTATION, may_recreate},
    remnant::Remnant,
    takeover::{is_in_same_release, other_owner},
};
