//! Turns a failed request into the error that ends a run, with a hint at what the user can do.

use settle_core::Error;

use crate::{
    error::ApiError,
    retry::{self, KnownCause},
};

impl ApiError {
    /// Turns this into the error that ends a run. `doing` completes the words "cannot ...", as "read the inventory" does.
    pub fn while_trying_to(&self, doing: &str) -> Error {
        let error = Error::failed(format!("cannot {doing}: {self}"));
        match (self, self.code()) {
            (_, Some(401)) => {
                Error::failed("the API server does not accept these credentials (401 Unauthorized)")
                    .hint("check the kubeconfig's user; its token or certificate may have expired")
            }
            (_, Some(403)) if retry::known_cause(self) == Some(KnownCause::Unauthorized) => {
                error.hint("`kubectl auth can-i --list` shows what this user may do")
            }
            (Self::Untrusted(_), _) => {
                error.hint("check the kubeconfig; if the cluster was made anew, fetch it again")
            }
            (Self::Unreadable(_), _) => error.hint(
                "Settle reads objects up to 120 levels deep; use kubectl to change or delete a deeper one",
            ),
            _ => error,
        }
    }
}
