//! Asks the user before something is destroyed.

use futures::future::BoxFuture;
use settle_core::{Error, Result};

/// Says how a destructive action gets its confirmation.
#[derive(Debug, Clone, Copy, Default)]
pub enum Confirmation {
    /// The user has confirmed in advance, with `--yes`.
    Given,
    /// The user has not confirmed, and there is no terminal to ask on.
    #[default]
    Withheld,
    /// This function asks the user about an action, and returns true if they agree.
    Ask(fn(String) -> BoxFuture<'static, bool>),
}

impl Confirmation {
    /// Returns an error unless the user agrees to `action`, which must read well after "this would".
    pub async fn confirm(self, action: String) -> Result<()> {
        match self {
            Self::Given => Ok(()),
            Self::Withheld => Err(Error::input(format!("this would {action}")).hint("pass --yes to confirm")),
            Self::Ask(ask) => {
                if ask(action).await {
                    Ok(())
                } else {
                    Err(Error::input("not confirmed; nothing was changed"))
                }
            }
        }
    }
}
