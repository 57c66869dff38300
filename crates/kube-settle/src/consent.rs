//! Whether something may be destroyed.

use async_trait::async_trait;
use futures::future::BoxFuture;
use settle_core::{Error, Result};
use settle_providers::Approval;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) enum Confirmation {
    Given,
    /// There is nobody to ask.
    #[default]
    Withheld,
    Ask(fn(String) -> BoxFuture<'static, bool>),
}

#[async_trait]
impl Approval for Confirmation {
    async fn to(&self, action: String) -> Result<()> {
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
