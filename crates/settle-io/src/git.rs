//! Asks the user's `git` which commit a folder is a checkout of.

use std::{path::Path, process::Stdio, time::Duration};

use tokio::{process::Command, time::timeout};

/// How long `git` gets to answer. A run does not wait for it in a huge checkout.
const GIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns the commit that is checked out around `folder`, with `-dirty` at its end if tracked files in that folder differ
/// from it. Returns `None` if there is no checkout or no `git`.
pub async fn commit_of(folder: &Path) -> Option<String> {
    let mut git = Command::new("git");
    // A repository's own settings could otherwise name a program for `status` to run.
    git.args(["-c", "core.fsmonitor=false", "--no-optional-locks"])
        .args(["status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=no", "."])
        .current_dir(folder)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = timeout(GIT_TIMEOUT, git.output()).await.ok()?.ok()?;
    let status = String::from_utf8_lossy(&output.stdout);
    let commit = status.lines().find_map(|line| line.strip_prefix("# branch.oid "))?;
    let suffix = if status.lines().all(|line| line.starts_with('#')) { "" } else { "-dirty" };
    (commit != "(initial)").then(|| format!("{commit}{suffix}"))
}
