//! Finds the `helm` program, and downloads it if it is missing.

use std::path::PathBuf;

use settle_core::{Result, event::Reporter};
use settle_io::tools::{Toolbox, pins};
use tokio::sync::OnceCell;

use crate::program;

/// Finds or installs `helm` when it is first needed. A run in which nothing has changed does without it.
pub(super) struct Program {
    tools: Option<Toolbox>,
    reporter: Reporter,
    /// The major version of the `helm` in `PATH`, if that is one that Settle can use.
    in_path: OnceCell<Option<u32>>,
}

impl Program {
    pub(super) fn new(tools: Option<&Toolbox>, reporter: &Reporter) -> Self {
        Self { tools: tools.cloned(), reporter: reporter.clone(), in_path: OnceCell::new() }
    }

    /// Returns the `helm` in `PATH` if it is 3.13 or later, and otherwise installs the pinned one.
    pub(super) async fn path(&self) -> Result<PathBuf> {
        match self.major_version().await {
            Some(_) => Ok("helm".into()),
            None => self.install().await,
        }
    }

    /// Returns a Helm 3 if one can be had, since that is what Settle used before it wrote release records.
    pub(super) async fn legacy_path(&self) -> Result<PathBuf> {
        match self.major_version().await {
            Some(4..) => Ok(self.install().await.unwrap_or_else(|_| "helm".into())),
            _ => self.path().await,
        }
    }

    async fn major_version(&self) -> Option<u32> {
        let ask = async || {
            let version = program::version("helm", &["version", "--short"]).await?;
            let mut numbers =
                version.trim_start_matches('v').split('.').map(|number| number.parse::<u32>().ok());
            let version = (numbers.next()??, numbers.next()??);
            (version >= (3, 13)).then_some(version.0)
        };
        *self.in_path.get_or_init(ask).await
    }

    async fn install(&self) -> Result<PathBuf> {
        let advice = "install Helm 3.13 or later, as https://helm.sh/docs/intro/install/ shows";
        program::install(&pins::HELM, advice, self.tools.as_ref(), &self.reporter).await
    }
}
