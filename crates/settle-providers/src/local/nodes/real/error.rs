//! Builds the errors of failed system calls and programs.

use std::fmt;

use settle_core::Error;

/// Returns a function for `map_err` that turns any cause into the error "cannot {doing}: {cause}".
pub(super) fn cannot<E: fmt::Display>(doing: impl fmt::Display) -> impl FnOnce(E) -> Error {
    move |cause| Error::failed(format!("cannot {doing}: {cause}"))
}
