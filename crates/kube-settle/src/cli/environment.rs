//! What the command takes from the environment, so that the library does not have to.

use std::{
    env,
    path::{Path, PathBuf},
};

use settle_core::{Error, Result, credentials::Developer, yaml::is_variable_name};
use tracing_subscriber::{filter::Targets, prelude::*};

use super::args::Cli;
use crate::Converge;

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn folder(own: &str, xdg: &str, under_home: &str) -> Result<PathBuf> {
    let standard =
        || path_in(xdg).filter(|path| path.is_absolute()).or_else(|| Some(env::home_dir()?.join(under_home)));
    let folder = path_in(own).or_else(|| Some(standard()?.join("settle")));
    folder.ok_or_else(|| Error::input("there is no home folder").hint(format!("set {own}")))
}

pub(super) fn home() -> Result<PathBuf> {
    folder("SETTLE_HOME", "XDG_STATE_HOME", ".local/state")
}

pub(super) fn cache() -> Result<PathBuf> {
    folder("SETTLE_CACHE", "XDG_CACHE_HOME", ".cache")
}

pub(super) fn mirror() -> Option<String> {
    env::var("SETTLE_MIRROR").ok().filter(|url| !url.is_empty())
}

fn variable(setting: &str) -> Result<(String, String)> {
    let pair = setting.split_once('=').filter(|(name, _)| is_variable_name(name));
    let bad = || {
        Error::input("--set takes NAME=VALUE, with a name of letters, digits and `_`")
            .hint("a chart's values go under its addon's `helm.values`")
    };
    pair.map(|(name, value)| (name.into(), value.into())).ok_or_else(bad)
}

pub(super) fn converge(cli: &Cli, file: &Path) -> Result<Converge> {
    if cli.namespace.is_some() {
        return Err(
            Error::input("--namespace does not apply to a cluster file").hint("set `namespace` on an addon")
        );
    }
    let request = Converge::new(file, home()?, cache()?);
    Ok(Converge {
        mirror: mirror(),
        variables: cli.set.iter().map(|setting| variable(setting)).collect::<Result<_>>()?,
        environment: |name| env::var(name).ok(),
        program: env::current_exe().unwrap_or(request.program.clone()),
        developer: Developer {
            home: env::home_dir(),
            google_file: path_in("GOOGLE_APPLICATION_CREDENTIALS"),
            google_project: env::var("GOOGLE_CLOUD_PROJECT").ok().filter(|project| !project.is_empty()),
        },
        timeout: cli.timeout,
        kubeconfig: cli.kubeconfig.clone(),
        context: cli.context.clone(),
        ..request
    })
}

/// The kubeconfig that kubectl would write to.
pub(super) fn own_kubeconfig(cli: &Cli) -> Result<PathBuf> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<PathBuf> =
        env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
    let listed = listed.iter().find(|path| path.exists()).or(listed.first()).cloned();
    let path = cli.kubeconfig.clone().or(listed).or_else(|| Some(env::home_dir()?.join(".kube/config")));
    path.ok_or_else(|| Error::input("there is no home folder").hint("set KUBECONFIG"))
}

/// Only our own crates log: a library's debug output may hold headers or bodies.
pub(super) fn log_requests() {
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).with_level(false);
    let ours = Targets::new().with_target("settle_kube", tracing::Level::DEBUG);
    tracing_subscriber::registry()
        .with(lines.with_timer(tracing_subscriber::fmt::time::uptime()))
        .with(ours)
        .init();
}

pub(super) fn is_github_actions() -> bool {
    env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}
