//! The groups of flags that commands are made of.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};
use secrecy::SecretString;
use settle_core::text::parse_duration;

/// kubectl's flags that override a kubeconfig. Few runs need them, so `-h` leaves them out.
#[derive(Debug, Args)]
#[command(next_help_heading = "Connection options")]
pub(crate) struct ConnectionArgs {
    /// The URL of the API server, instead of the kubeconfig's
    #[arg(short, long, global = true, value_name = "URL", hide_short_help = true)]
    pub(crate) server: Option<String>,
    /// The certificate authority to trust, instead of the kubeconfig's
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    pub(crate) certificate_authority: Option<PathBuf>,
    /// Do not check the API server's certificate
    #[arg(long, global = true, value_name = "BOOL", hide_short_help = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) insecure_skip_tls_verify: Option<bool>,
    /// A bearer token, instead of all the kubeconfig's credentials
    #[arg(long, global = true, value_name = "TOKEN", hide_short_help = true)]
    pub(crate) token: Option<SecretString>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER", hide_short_help = true)]
    pub(crate) as_user: Option<String>,
    /// A group of that user
    #[arg(long, global = true, value_name = "GROUP", hide_short_help = true, requires = "as_user")]
    pub(crate) as_group: Vec<String>,
}

#[derive(Debug, Args)]
pub(crate) struct ClusterArgs {
    /// The cluster file, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE", default_value = "settle.yaml")]
    pub(crate) file: PathBuf,
}

#[derive(Debug, Args)]
pub(crate) struct SetArgs {
    /// The set, as given to `apply --name`
    #[arg(long, value_name = "SET", conflicts_with = "file")]
    pub(crate) name: Option<String>,
    #[command(flatten)]
    pub(crate) cluster: ClusterArgs,
}

#[derive(Debug, Default, Args)]
pub(crate) struct InputArgs {
    /// Files, folders, globs, https URLs, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", required_unless_present_any = ["kustomizations", "chart"], num_args = 1..)]
    pub(crate) paths: Vec<PathBuf>,
    /// Read the subfolders of folders too
    #[arg(short = 'R', long)]
    pub(crate) recursive: bool,
    /// Folders or URLs of kustomizations
    #[arg(short = 'k', long = "kustomize", value_name = "DIR")]
    pub(crate) kustomizations: Vec<PathBuf>,
    /// Only the objects with these labels, such as app=web
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "chart")]
    pub(crate) selector: Option<String>,
    #[command(flatten)]
    pub(crate) chart: ChartArgs,
}

#[derive(Debug, Default, Args)]
pub(crate) struct ChartArgs {
    /// A Helm chart in place of manifests: a folder, an archive, a URL, an oci:// reference, or a name in a repository
    #[arg(long, value_name = "CHART", help_heading = "Chart")]
    pub(crate) chart: Option<String>,
    /// The version of the chart to pull, or a range
    #[arg(long, value_name = "VERSION", requires = "chart", help_heading = "Chart")]
    pub(crate) version: Option<String>,
    /// The URL of the chart's repository
    #[arg(long, value_name = "URL", requires = "chart", help_heading = "Chart")]
    pub(crate) repo: Option<String>,
    /// A file of values, or - for standard input; later ones override earlier ones
    #[arg(long, value_name = "FILE", value_delimiter = ',', requires = "chart", help_heading = "Chart")]
    pub(crate) values: Vec<PathBuf>,
    /// A value that overrides those from files, written as for Helm's --set
    #[arg(long, value_name = "KEY=VALUE", requires = "chart", help_heading = "Chart")]
    pub(crate) set_value: Vec<String>,
    /// Leave out the CRDs in the chart's crds folders
    #[arg(long, requires = "chart", help_heading = "Chart")]
    pub(crate) skip_crds: bool,
    /// Reach the OCI registry without TLS
    #[arg(long, requires = "chart", help_heading = "Chart")]
    pub(crate) plain_http: bool,
}

#[derive(Debug, Args)]
pub(crate) struct PlanArgs {
    #[command(flatten)]
    pub(crate) input: InputArgs,
    /// The set that the objects would be recorded as; what it has and the input lacks shows as pruned
    #[arg(long, value_name = "SET")]
    pub(crate) name: Option<String>,
    /// Plan as for `apply --prune`; a saved plan for manifests prunes only with this
    #[arg(long)]
    pub(crate) prune: bool,
    /// Plan only these addons of a cluster file
    #[arg(long, value_name = "ADDON", value_delimiter = ',')]
    pub(crate) only: Vec<String>,
    #[command(flatten)]
    pub(crate) ownership: OwnershipArgs,
    /// Ask no cluster, and show only the order
    #[arg(long)]
    pub(crate) offline: bool,
    /// Exit with 4 if anything would change
    #[arg(long, conflicts_with = "offline")]
    pub(crate) exit_code: bool,
    /// Let nothing wait for this webhook, or this configuration
    #[arg(long, value_name = "NAME")]
    pub(crate) skip_webhook: Vec<String>,
    /// Plan as for a run with --rehearse
    #[arg(long)]
    pub(crate) rehearse: bool,
    /// Save the plan for `apply --plan` or `up --plan`; the file holds the values of Secrets
    #[arg(long, value_name = "FILE", conflicts_with = "offline")]
    pub(crate) out: Option<PathBuf>,
    /// How to print the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub(crate) output: PlanFormat,
    /// This plan stands in for a run with `--dry-run`.
    #[arg(skip)]
    pub(crate) is_dry_run: bool,
}

/// The manifests of `delete`.
#[derive(Debug, Args)]
pub(crate) struct DeleteInputArgs {
    /// Delete the objects in these files, folders, globs or https URLs, which must belong to no set
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1..)]
    pub(crate) paths: Vec<PathBuf>,
    /// Read the subfolders of folders too
    #[arg(short = 'R', long, conflicts_with = "name")]
    pub(crate) recursive: bool,
    /// Delete the objects of these kustomizations
    #[arg(short = 'k', long = "kustomize", value_name = "DIR")]
    pub(crate) kustomizations: Vec<PathBuf>,
    /// Only the objects with these labels, such as app=web
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "name")]
    pub(crate) selector: Option<String>,
    /// Accepted as in kubectl; an object that is missing is no error anyway
    #[arg(long = "ignore-not-found", hide = true, num_args = 0..=1, require_equals = true)]
    _ignore_not_found: Option<Option<bool>>,
}

#[derive(Debug, Args)]
pub(crate) struct RollbackArgs {
    #[command(flatten)]
    pub(crate) subject: SetArgs,
    /// The revision to go back to [default: the last that was ready, apart from the present one]
    #[arg(long, value_name = "REVISION")]
    pub(crate) to: Option<u64>,
    /// Roll back only these addons
    #[arg(long, value_name = "ADDON", value_delimiter = ',')]
    pub(crate) only: Vec<String>,
    /// Do not ask first
    #[arg(short, long)]
    pub(crate) yes: bool,
    /// Take back objects that belong to another set, or to a Helm release, by now
    #[arg(long)]
    pub(crate) adopt: bool,
    #[command(flatten)]
    pub(crate) logs: LogArgs,
    #[command(flatten)]
    pub(crate) readiness: ReadinessArgs,
    #[command(flatten)]
    pub(crate) output: OutputArgs,
}

/// The flags that `apply` and `up` share, apart from those for ownership and readiness.
#[derive(Debug, Args)]
pub(crate) struct RunArgs {
    /// Skip the final wait, unless there is something to prune; the order is still kept
    #[arg(long)]
    pub(crate) no_wait: bool,
    /// Change nothing, and show what `settle plan` shows; `client` asks no cluster
    #[arg(long, value_name = "WHO", num_args = 0..=1, require_equals = true, default_missing_value = "server", conflicts_with = "plan")]
    pub(crate) dry_run: Option<DryRun>,
    /// Apply exactly what `plan --out` has saved, with the flags that it was given
    #[arg(long, value_name = "FILE", conflicts_with_all = ["adopt", "delete_data", "rehearse", "skip_webhook"])]
    pub(crate) plan: Option<PathBuf>,
    /// If the run fails, go back to the last revision that was ready; the exit code is still the failure's
    #[arg(long, conflicts_with = "no_wait")]
    pub(crate) rollback_on_failure: bool,
    /// The deadline for that rollback [default: as long as --timeout]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "rollback_on_failure")]
    pub(crate) rollback_timeout: Option<Duration>,
    #[command(flatten)]
    pub(crate) logs: LogArgs,
}

#[derive(Debug, Args)]
pub(crate) struct LogArgs {
    /// Whose logs to show as they come: those of Jobs and hooks, those of all new pods, or none
    #[arg(long, value_name = "PODS", default_value = "jobs", default_missing_value = "all", num_args = 0..=1)]
    pub(crate) logs: Logs,
}

#[derive(Debug, Default, Args)]
pub(crate) struct OwnershipArgs {
    /// Take over objects that belong to another set, or to a Helm release
    #[arg(long)]
    pub(crate) adopt: bool,
    /// When pruning, delete Namespaces, CRDs, claims and volumes too, with all that is in them
    #[arg(long)]
    pub(crate) delete_data: bool,
}

#[derive(Debug, Args)]
pub(crate) struct DeleteArgs {
    /// Do not ask first
    #[arg(short, long)]
    pub(crate) yes: bool,
    /// Delete Namespaces, CRDs, claims and volumes too, with all that is in them
    #[arg(long)]
    pub(crate) delete_data: bool,
    #[command(flatten)]
    pub(crate) logs: LogArgs,
}

#[derive(Debug, Args)]
pub(crate) struct TargetArgs {
    /// KIND/NAME..., KIND NAME..., or KIND[,KIND...] for all that -l selects
    #[arg(value_name = "TARGET")]
    pub(crate) targets: Vec<String>,
    /// Only objects with these labels, such as app=web
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub(crate) selector: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub(crate) all_namespaces: bool,
    /// Accepted as in kubectl; a kind without names means all of it anyway
    #[arg(long = "all", hide = true)]
    _all: bool,
    /// Manifests that name the objects, or a cluster file
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1..)]
    pub(crate) paths: Vec<PathBuf>,
    /// Read the subfolders of folders too
    #[arg(short = 'R', long)]
    pub(crate) recursive: bool,
    /// Folders or URLs of kustomizations
    #[arg(short = 'k', long = "kustomize", value_name = "DIR")]
    pub(crate) kustomizations: Vec<PathBuf>,
    /// Instead of readiness: condition=NAME[=VALUE], jsonpath={PATH}[=VALUE], cel=EXPR, http=/PATH, create or delete
    #[arg(long = "for", value_name = "EXPR")]
    pub(crate) conditions: Vec<String>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Readiness")]
pub(crate) struct ReadinessArgs {
    /// Everything must be ready for this long without a break [default: 5s for a cluster, 0 for objects]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) stable_for: Option<Duration>,
    /// A new container without a readiness probe must stay up for this long; 0 turns it off [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) min_uptime: Option<Duration>,
    /// At least this many nodes must be ready
    #[arg(long, value_name = "N")]
    pub(crate) nodes: Option<usize>,
    /// At least this many control-plane nodes must be ready
    #[arg(long, value_name = "N")]
    pub(crate) control_planes: Option<usize>,
    /// At least this many API servers must be alive
    #[arg(long, value_name = "N")]
    pub(crate) api_servers: Option<usize>,
    /// Fail if nothing tells whether an object works
    #[arg(long)]
    pub(crate) strict: bool,
    /// Your own readiness rules
    #[arg(long, value_name = "FILE")]
    pub(crate) rules: Vec<PathBuf>,
    /// Do without the rules for popular operators
    #[arg(long)]
    pub(crate) no_rule_pack: bool,
    /// Do not wait for this object
    #[arg(long, value_name = "KIND/NAME")]
    pub(crate) waive: Vec<String>,
    /// Let nothing wait for this webhook, or this configuration
    #[arg(long, value_name = "NAME")]
    pub(crate) skip_webhook: Vec<String>,
    /// On simulated nodes, leave out the webhooks and APIServices that pods would serve
    #[arg(long)]
    pub(crate) rehearse: bool,
    /// Write the verdicts as a JUnit report
    #[arg(long, value_name = "FILE")]
    pub(crate) junit: Option<PathBuf>,
    /// On failure, save nodes, pods, events and logs here
    #[arg(long, value_name = "DIR")]
    pub(crate) diagnostics: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct ProvisionArgs {
    #[command(flatten)]
    pub(crate) cluster: ClusterArgs,
    /// Instead of the file's steps, run the command after `--`, unless it has succeeded under this name
    #[arg(long, value_name = "NAME", requires = "command", conflicts_with_all = ["show", "reset", "host", "role"])]
    pub(crate) once: Option<String>,
    /// A marker file that also means that it has, and that is written when it does
    #[arg(long, value_name = "PATH", requires = "once")]
    pub(crate) sentinel: Option<PathBuf>,
    /// Where the journal is [default: /var/lib/settle for root, or else in SETTLE_HOME]
    #[arg(long, value_name = "DIR")]
    pub(crate) state_dir: Option<PathBuf>,
    /// This machine's roles; a step that names roles runs only with one of them
    #[arg(long, value_name = "ROLE", value_delimiter = ',')]
    pub(crate) role: Vec<String>,
    /// Work on this host of the file over SSH, and not on this machine
    #[arg(long, value_name = "NAME", conflicts_with_all = ["state_dir", "role"])]
    pub(crate) host: Option<String>,
    /// Run this step again, though it has finished
    #[arg(long, value_name = "STEP", conflicts_with_all = ["show", "reset"])]
    pub(crate) force: Option<String>,
    /// Only show the journal
    #[arg(long, conflicts_with = "reset")]
    pub(crate) show: bool,
    /// Only remove the journal, its logs and its markers, as before making an image
    #[arg(long)]
    pub(crate) reset: bool,
    #[command(flatten)]
    pub(crate) output: OutputArgs,
    #[arg(last = true, requires = "once")]
    pub(crate) command: Vec<OsString>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = None)]
pub(crate) struct OutputArgs {
    /// `json` prints one event a line on standard output
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    pub(crate) format: Format,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum DryRun {
    Server,
    Client,
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Logs {
    Jobs,
    All,
    #[value(alias = "off")]
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum PlanFormat {
    Text,
    Json,
    Markdown,
    Dot,
    Mermaid,
}

impl ProvisionArgs {
    /// Returns true if the file's steps are to be run, as opposed to a guarded command or work on the journal.
    pub(crate) fn runs_steps(&self) -> bool {
        self.once.is_none() && !self.show && !self.reset
    }
}
