//! Settles the values that a chart generates anew on every render, such as passwords, salted hashes and certificates.
//!
//! Such a value keeps what it has in the cluster for as long as the things that it is made from stay the same. Comparing
//! two renders shows which fields are generated. A [`probe`] shows where in a field each value stands, and a probe of the
//! earlier revision shows whether its inputs have changed.

mod choice;
mod field;
mod names;
mod pattern;
pub mod probe;
mod renders;

pub use self::renders::{
    EarlierInputs, EarlierRevision, Fingerprints, Pair, Renders, Settled, are_in_place, has_any,
};

#[cfg(test)]
mod tests;
