//! What Settle knows of files that are encrypted with SOPS. The `sops` program itself does all the cryptography.
//!
//! A decrypted value must reach the cluster and nothing else. Each object therefore gets a mark that lists the fields which
//! hold one. The mark travels with the object, so a later diff can hide a value that is no longer in the input.

mod ciphertext;
mod decrypted;
mod keys;
pub mod marks;

pub use self::{
    ciphertext::{
        is_encrypted, may_be_encrypted, only_ciphertext, refuse_ciphertext, refuse_generated_ciphertext,
    },
    decrypted::Decrypted,
};
