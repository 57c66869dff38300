//! Reads the environment variables that the command obeys, so that the library does not have to.

use std::{
    env,
    path::{Path, PathBuf},
};

use settle_core::{Error, Result, credentials::Developer};
use settle_engine::Origin;

/// The commit that is being built, for GitHub Actions, Azure Pipelines, GitLab, Buildkite, CircleCI and Jenkins.
const COMMIT_VARIABLES: [&str; 6] =
    ["GITHUB_SHA", "BUILD_SOURCEVERSION", "CI_COMMIT_SHA", "BUILDKITE_COMMIT", "CIRCLE_SHA1", "GIT_COMMIT"];
/// The URL of the job, for the last four of those.
const JOB_VARIABLES: [&str; 4] = ["CI_JOB_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL", "BUILD_URL"];

/// Returns the folder for the state of clusters.
pub(super) fn home() -> Result<PathBuf> {
    settle_folder("SETTLE_HOME", "XDG_STATE_HOME", ".local/state")
}

/// Returns the folder for downloads.
pub(super) fn cache() -> Result<PathBuf> {
    settle_folder("SETTLE_CACHE", "XDG_CACHE_HOME", ".cache")
}

pub(super) fn mirror() -> Option<String> {
    text("SETTLE_MIRROR")
}

pub(super) fn log_filter() -> Option<String> {
    text("SETTLE_LOG")
}

pub(super) fn is_github_actions() -> bool {
    text("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// Returns the file that GitHub Actions shows as the summary of this step.
pub(super) fn step_summary() -> Option<PathBuf> {
    path("GITHUB_STEP_SUMMARY")
}

/// Returns what is known of where a run comes from. `input` is a file or a folder that it reads.
pub(super) fn origin(input: Option<&Path>) -> Origin {
    let folder = input.filter(|path| path.exists()).and_then(|path| {
        let path = std::path::absolute(path).ok()?;
        if path.is_dir() { Some(path) } else { path.parent().map(Path::to_owned) }
    });
    let github = || {
        let [server, repository, run] = ["GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"].map(text);
        Some(format!(
            "{}/{}/actions/runs/{}",
            server.as_deref().unwrap_or("https://github.com"),
            repository?,
            run?
        ))
    };
    let azure = || {
        let [server, project, build] =
            ["SYSTEM_COLLECTIONURI", "SYSTEM_TEAMPROJECTID", "BUILD_BUILDID"].map(text);
        Some(format!("{}{}/_build/results?buildId={}", server?, project?, build?))
    };
    let first = |variables: &[&str]| variables.iter().find_map(|variable| text(variable));
    Origin {
        folder,
        commit: first(&COMMIT_VARIABLES),
        job: text("SETTLE_JOB").or_else(github).or_else(azure).or_else(|| first(&JOB_VARIABLES)),
    }
}

/// Returns where the credentials addon looks for the developer's own credentials.
pub(super) fn developer() -> Developer {
    Developer {
        home: env::home_dir(),
        google_file: path("GOOGLE_APPLICATION_CREDENTIALS"),
        google_project: text("GOOGLE_CLOUD_PROJECT"),
    }
}

/// Returns the kubeconfig that kubectl would write to: the first in `KUBECONFIG` that exists, or else the first there,
/// or else `~/.kube/config`.
pub(super) fn default_kubeconfig() -> Result<PathBuf> {
    let variable = env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<PathBuf> =
        env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty()).collect();
    if let Some(path) = listed.iter().find(|path| path.exists()).or(listed.first()) {
        return Ok(path.clone());
    }
    let home =
        env::home_dir().ok_or_else(|| Error::input("there is no home folder").hint("set KUBECONFIG"))?;
    Ok(home.join(".kube/config"))
}

/// Returns the folder that Settle's own variable names, or else `settle` in an XDG base directory.
fn settle_folder(own_variable: &str, xdg_variable: &str, xdg_default: &str) -> Result<PathBuf> {
    if let Some(folder) = path(own_variable) {
        return Ok(folder);
    }
    let base = path(xdg_variable)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(xdg_default)));
    let base =
        base.ok_or_else(|| Error::input("there is no home folder").hint(format!("set {own_variable}")))?;
    Ok(base.join("settle"))
}

/// Returns a variable as a path. An empty variable counts as unset.
fn path(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Returns a variable as text. An empty variable counts as unset.
fn text(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|value| !value.is_empty())
}
