//! Runs and installs the external programs that sources need, such as `helm`, `kustomize` and `sops`.

use std::{
    env, io,
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use settle_core::{Error, Result, event::Reporter};
use settle_io::tools::{Package, Toolbox};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::manifest_file::MAX_FILE_SIZE;

/// How many lines of a failed program's standard error are shown.
const MAX_ERROR_LINES: usize = 30;

/// Returns a command that has no standard input, and whose process is killed if the run is cancelled.
pub(crate) fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// Runs the command and returns its standard output. If it fails, the error's message is `failure`, and its
/// details are what the program wrote to standard error.
pub(crate) async fn output(command: &mut Command, failure: &str) -> Result<Vec<u8>> {
    let output = command.output().await.map_err(|error| Error::input(format!("{failure}: {error}")))?;
    let stdout = checked(output, failure)?;
    if stdout.len() as u64 > MAX_FILE_SIZE {
        return Err(Error::input(format!(
            "{failure}: its output is larger than {} MiB",
            MAX_FILE_SIZE >> 20
        )));
    }
    Ok(stdout)
}

/// Does the same as [`output`] for a program that turns `input` into about as much output.
pub(crate) async fn filter(command: &mut Command, input: &[u8], failure: &str) -> Result<Vec<u8>> {
    let cannot_run = |error: io::Error| Error::input(format!("{failure}: {error}"));
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(cannot_run)?;
    let stdin = child.stdin.take();
    let write = async {
        // If the program ends without reading its input, its own error says why.
        if let Some(mut stdin) = stdin {
            let _ = stdin.write_all(input).await;
        }
    };
    let ((), output) = futures::join!(write, child.wait_with_output());
    checked(output.map_err(cannot_run)?, failure)
}

fn checked(output: Output, failure: &str) -> Result<Vec<u8>> {
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let lines =
            stderr.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("Use --debug flag"));
        return Err(
            Error::input(failure).details(lines.take(MAX_ERROR_LINES).map(|line| format!("| {line}")))
        );
    }
    Ok(output.stdout)
}

pub(crate) fn is_in_path(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file())
}

/// Runs a program in `PATH` to print its version. Returns `None` if it is missing or fails.
pub(crate) async fn version(program: &str, arguments: &[&str]) -> Option<String> {
    let text = output(command(program).args(arguments), "").await.ok()?;
    Some(String::from_utf8_lossy(&text).into_owned())
}

/// Installs a pinned package into the cache, and returns the path of its program. If it cannot, the error's
/// hint is `advice`.
pub(crate) async fn install(
    package: &Package,
    advice: &str,
    tools: Option<&Toolbox>,
    reporter: &Reporter,
) -> Result<PathBuf> {
    let program = package.programs[0];
    let missing = || {
        Error::input(format!("there is no `{program}` that Settle can use, and it cannot be fetched"))
            .hint(advice)
    };
    let tools = tools.ok_or_else(missing)?;
    let folder =
        tools.install(package, reporter).await.map_err(|error| missing().details([error.message]))?;
    Ok(folder.join(program))
}
