//! Whether something may be destroyed.

use futures::future::BoxFuture;
use settle_core::{Error, Result};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) enum Consent {
    Given,
    /// There is nobody to ask.
    #[default]
    Withheld,
    Ask(fn(String) -> BoxFuture<'static, bool>),
}

impl Consent {
    /// `action` goes after "this would".
    pub(crate) async fn to(self, action: String) -> Result<()> {
        match self {
            Self::Given => Ok(()),
            Self::Withheld => Err(Error::input(format!("this would {action}")).hint("pass --yes to confirm")),
            Self::Ask(ask) => ask(action)
                .await
                .then_some(())
                .ok_or_else(|| Error::input("not confirmed; nothing was changed")),
        }
    }
}
