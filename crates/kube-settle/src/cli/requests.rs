//! Builds the library's requests from the arguments and the environment.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use settle_core::{Error, Result, cluster_file::Helm, yaml::is_variable_name};
use settle_engine::{DEFAULT_TIMEOUT, Interrupt, LogScope};
use settle_kube::{KubeconfigOptions, Overrides};

use super::{
    args::{Cli, InputArgs, LogArgs, Logs, OwnershipArgs, ReadinessArgs, RunArgs, SetArgs, TargetArgs},
    environment,
};
use crate::{
    api::sets::SetRequest,
    request::{Apply, ChartRequest, Converge, Readiness, StrayFlags, Wait},
};

pub(super) fn kubeconfig(cli: &Cli) -> KubeconfigOptions {
    KubeconfigOptions {
        kubeconfig: cli.kubeconfig.clone(),
        context: cli.context.clone(),
        overrides: overrides(cli),
    }
}

fn overrides(Cli { connection, .. }: &Cli) -> Overrides {
    Overrides {
        server: connection.server.clone(),
        certificate_authority: connection.certificate_authority.clone(),
        insecure_skip_tls_verify: connection.insecure_skip_tls_verify == Some(true),
        token: connection.token.clone(),
        as_user: connection.as_user.clone(),
        as_groups: connection.as_group.clone(),
    }
}

fn stray_flags(cli: &Cli) -> StrayFlags {
    let variables = cli.set.iter().filter_map(|setting| parse_variable(setting).ok());
    StrayFlags {
        has_environment: cli.environment.is_some(),
        is_locked: cli.locked,
        variables: variables.map(|(name, _)| name).collect(),
    }
}

/// Returns a request that has only the global flags, and no manifests.
pub(super) fn apply_nothing(cli: &Cli) -> Apply {
    Apply {
        cache: environment::cache().ok(),
        mirror: environment::mirror(),
        namespace: cli.namespace.clone(),
        timeout: cli.timeout.unwrap_or(DEFAULT_TIMEOUT),
        kubeconfig: cli.kubeconfig.clone(),
        context: cli.context.clone(),
        overrides: overrides(cli),
        origin: environment::origin(None),
        stray_flags: stray_flags(cli),
        ..Apply::new(Vec::<PathBuf>::new())
    }
}

/// Returns a request with the flags that `apply`, `plan` and `template` share.
pub(super) fn apply(
    cli: &Cli,
    input: &InputArgs,
    name: Option<&str>,
    ownership: &OwnershipArgs,
) -> Result<Apply> {
    let local_chart = input.chart.chart.iter().map(Path::new);
    let files = input.paths.iter().chain(&input.kustomizations).chain(&input.chart.values);
    let first_input = files.map(PathBuf::as_path).chain(local_chart).next();
    Ok(Apply {
        origin: environment::origin(first_input),
        chart: chart(cli, input)?,
        paths: input.paths.clone(),
        recursive: input.recursive,
        kustomizations: input.kustomizations.clone(),
        selector: input.selector.clone(),
        name: name.map(str::to_owned),
        adopt: ownership.adopt,
        delete_data: ownership.delete_data,
        ..apply_nothing(cli)
    })
}

/// Returns the chart that `--chart` names. It refuses the flags that mean something else to Settle than to Helm.
fn chart(cli: &Cli, input: &InputArgs) -> Result<Option<ChartRequest>> {
    let args = &input.chart;
    let Some(chart) = args.chart.clone() else { return Ok(None) };
    if !input.paths.is_empty() || !input.kustomizations.is_empty() {
        return Err(Error::input("--chart cannot be combined with -f or -k")
            .hint("pass a file of values with --values"));
    }
    if !cli.set.is_empty() {
        return Err(Error::input("--set is for the variables of a cluster file")
            .hint("pass a chart's values with --set-value"));
    }
    let helm = Helm {
        chart,
        repo: args.repo.clone(),
        version: args.version.clone(),
        values_files: args
            .values
            .iter()
            .map(|path| if path == Path::new("-") { "/dev/stdin".into() } else { path.clone() })
            .collect(),
        plain_http: args.plain_http,
        skip_crds: args.skip_crds,
        ..Helm::default()
    };
    Ok(Some(ChartRequest { helm, settings: args.set_value.clone() }))
}

pub(super) fn wait(cli: &Cli, targets: &TargetArgs, readiness_args: &ReadinessArgs) -> Wait {
    Wait {
        targets: targets.targets.clone(),
        selector: targets.selector.clone(),
        all_namespaces: targets.all_namespaces,
        paths: targets.paths.clone(),
        recursive: targets.recursive,
        kustomizations: targets.kustomizations.clone(),
        cache: environment::cache().ok(),
        mirror: environment::mirror(),
        conditions: targets.conditions.clone(),
        stray_flags: stray_flags(cli),
        readiness: readiness(readiness_args),
        namespace: cli.namespace.clone(),
        timeout: cli.timeout.unwrap_or(DEFAULT_TIMEOUT),
        kubeconfig: cli.kubeconfig.clone(),
        context: cli.context.clone(),
        overrides: overrides(cli),
    }
}

/// Returns the request for a cluster file, with the global flags.
pub(super) fn converge(cli: &Cli, file: &Path) -> Result<Converge> {
    if cli.namespace.is_some() {
        return Err(
            Error::input("--namespace does not apply to a cluster file").hint("set `namespace` on an addon")
        );
    }
    let defaults = Converge::new(file, environment::home()?, environment::cache()?);
    Ok(Converge {
        mirror: environment::mirror(),
        variables: cli.set.iter().map(|setting| parse_variable(setting)).collect::<Result<_>>()?,
        ambient_variable: |name| env::var(name).ok(),
        environment: cli.environment.clone(),
        locked: cli.locked,
        program: env::current_exe().unwrap_or(defaults.program.clone()),
        developer: environment::developer(),
        origin: environment::origin(Some(file)),
        timeout: cli.timeout,
        kubeconfig: cli.kubeconfig.clone(),
        context: cli.context.clone(),
        overrides: overrides(cli),
        ..defaults
    })
}

/// Returns the request for the set that `--name` names, or else for that of the cluster file.
pub(super) fn set(cli: &Cli, subject: &SetArgs, interrupt: &Interrupt) -> Result<SetRequest> {
    let interrupt = interrupt.clone();
    let file = &subject.cluster.file;
    match &subject.name {
        Some(name) => Ok(SetRequest::Named(name.clone(), Apply { interrupt, ..apply_nothing(cli) })),
        None if !file.exists() && file != Path::new("-") => {
            Err(Error::input(format!("there is no {}", file.display()))
                .hint("name a set with --name, or a cluster file with -f"))
        }
        None => {
            // Such a run applies nothing from the file's checkout, so it has no commit.
            let origin = environment::origin(None);
            Ok(SetRequest::OfClusterFile(Converge { interrupt, origin, ..converge(cli, file)? }))
        }
    }
}

pub(super) fn readiness(args: &ReadinessArgs) -> Readiness {
    Readiness {
        stable_for: args.stable_for,
        min_uptime: args.min_uptime,
        nodes: args.nodes,
        control_planes: args.control_planes,
        api_servers: args.api_servers,
        strict: args.strict,
        rules: args.rules.clone(),
        no_rule_pack: args.no_rule_pack,
        waive: args.waive.clone(),
        skip_webhooks: args.skip_webhook.clone(),
        rehearse: args.rehearse,
        diagnostics: args.diagnostics.clone(),
    }
}

pub(super) fn logs(args: &LogArgs) -> LogScope {
    match args.logs {
        Logs::Jobs => LogScope::Jobs,
        Logs::All => LogScope::All,
        Logs::None => LogScope::None,
    }
}

/// Returns how long the rollback after a failure may take, if there is to be one.
pub(super) fn rollback_timeout(cli: &Cli, args: &RunArgs) -> Option<Duration> {
    args.rollback_on_failure.then(|| args.rollback_timeout.or(cli.timeout).unwrap_or(DEFAULT_TIMEOUT))
}

/// Parses the value of `--set`. The error does not repeat it, since it may be a secret.
fn parse_variable(setting: &str) -> Result<(String, String)> {
    match setting.split_once('=') {
        Some((name, value)) if is_variable_name(name) => Ok((name.into(), value.into())),
        _ => Err(Error::input("--set takes NAME=VALUE, with a name of letters, digits and `_`")
            .hint("a chart's values go under its addon's `helm.values`")),
    }
}
