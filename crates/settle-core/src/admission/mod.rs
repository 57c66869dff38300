//! What Settle knows about admission webhooks and policies: what they intercept, and how to tell that a
//! webhook serves.

mod conditions;
pub mod probe;
mod request;
mod webhook;

pub use self::{
    request::Request,
    webhook::{
        MUTATING, NAME_LABEL, SKIP_ANNOTATION, UNPROVED_ANNOTATION, VALIDATING, fails_open, is_configuration,
        is_excused, is_named, is_served_by_pods, is_unproved, service,
    },
};

#[cfg(test)]
mod tests;
