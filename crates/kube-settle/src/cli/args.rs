//! The commands and flags, as clap types. Their doc comments are the text of `--help`.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use settle_core::text::parse_duration;

const EXIT_CODES: &str = "\
Exit codes:
  0  settled
  1  failed, and waiting would not help
  2  bad usage or input; nothing was changed
  3  not ready at the deadline (status: not ready now)
  4  plan --exit-code found changes";

/// Take a Kubernetes cluster from nothing, or from "just created", to really ready
#[derive(Debug, Parser)]
#[command(name = "settle", version, after_help = EXIT_CODES, max_term_width = 110)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,

    /// The kubeconfig to use, instead of KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE", help_heading = "Global options")]
    pub(super) kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME", help_heading = "Global options")]
    pub(super) context: Option<String>,
    /// The namespace, as in kubectl
    #[arg(short, long, global = true, value_name = "NAME", help_heading = "Global options")]
    pub(super) namespace: Option<String>,
    /// One deadline for the whole run [default: 10m, or 1h where machines are waited for]
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_duration, help_heading = "Global options")]
    pub(super) timeout: Option<Duration>,
    /// A value for ${NAME} in the cluster file; the environment gives the others
    #[arg(long, global = true, value_name = "NAME=VALUE", help_heading = "Global options")]
    pub(super) set: Vec<String>,
    /// Show every object and every request; twice, also each change of state and what the run waits for
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = "Global options")]
    pub(super) verbose: u8,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Write a cluster file for the manifests, charts and kustomizations in its folder
    Init {
        #[command(flatten)]
        cluster: ClusterArgs,
        /// The cluster's name [default: that of the folder]
        #[arg(long, value_name = "NAME")]
        name: Option<String>,
    },
    /// Bring up the cluster in a cluster file, apply its addons, and wait until all is ready
    Up {
        #[command(flatten)]
        cluster: ClusterArgs,
        /// Apply only these addons, and prune nothing of the others
        #[arg(long, value_name = "ADDON", value_delimiter = ',')]
        only: Vec<String>,
        /// Remove addons, pools and hosts that have left the file without asking
        #[arg(short, long)]
        yes: bool,
        /// Restart the workloads whose pods started without the credentials addon's credentials
        #[arg(long)]
        restart_missed: bool,
        #[command(flatten)]
        ownership: OwnershipArgs,
        /// Skip the final wait, unless there is something to prune; the order is still kept
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        readiness: ReadinessArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Stop a local cluster and keep its data; `up` starts it again
    Stop {
        #[command(flatten)]
        cluster: ClusterArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Work with the images of a local cluster
    #[command(subcommand)]
    Image(ImageCommand),
    /// Destroy a cluster that Settle has made, or remove the addons from any other
    Down {
        #[command(flatten)]
        cluster: ClusterArgs,
        #[command(flatten)]
        delete_args: DeleteArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Print the kubeconfig of a cluster file's cluster
    Kubeconfig {
        #[command(flatten)]
        cluster: ClusterArgs,
        /// Add it to your own kubeconfig instead, and make it the current context
        #[arg(long)]
        merge: bool,
    },
    /// Apply manifests or a chart in the order that they imply, and wait until all is ready
    Apply {
        #[command(flatten)]
        input: InputArgs,
        /// Record the objects as this set, in an inventory; with --chart, the name of the release
        #[arg(long, value_name = "SET")]
        name: Option<String>,
        /// Delete the set's objects that the input no longer has, once the rest is ready
        #[arg(long)]
        prune: bool,
        #[command(flatten)]
        ownership: OwnershipArgs,
        /// Skip the final wait, unless there is something to prune; the order is still kept
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        readiness: ReadinessArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Show what applying manifests, a chart or a cluster file would change, and in what order
    Plan(PlanArgs),
    /// Print the objects of manifests, a chart or a cluster file, with the values of their Secrets
    Template {
        #[command(flatten)]
        input: InputArgs,
        /// With --chart, the name of the release
        #[arg(long, value_name = "RELEASE", default_value = "release-name")]
        name: String,
        /// Render charts for the cluster, as the next run would, and not as a first install
        #[arg(long)]
        live: bool,
    },
    /// Run the test hooks of installed charts, and show their logs
    Test {
        #[command(flatten)]
        cluster: ClusterArgs,
        /// Test only these addons of the cluster file
        #[arg(long, value_name = "ADDON", value_delimiter = ',')]
        only: Vec<String>,
        /// Test this Helm release, and read no cluster file
        #[arg(long, value_name = "RELEASE", conflicts_with_all = ["file", "only"])]
        name: Option<String>,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Delete the objects of a set, or uninstall a chart
    Delete {
        /// The set, as given to `apply --name`
        #[arg(long, value_name = "SET")]
        name: String,
        #[command(flatten)]
        delete_args: DeleteArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Take objects out of a set or a cluster file's addons, without deleting them
    #[command(group(clap::ArgGroup::new("owner").required(true).args(["name", "file"])))]
    Forget {
        /// The set, as given to `apply --name`
        #[arg(long, value_name = "SET")]
        name: Option<String>,
        /// The cluster file
        #[arg(short, long = "filename", value_name = "FILE", requires = "members")]
        file: Option<PathBuf>,
        /// With --name, objects as KIND/NAME, or none for the whole set; with -f, addons
        #[arg(value_name = "MEMBER")]
        members: Vec<String>,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Wait until objects are ready, or with no target the whole cluster
    Wait {
        #[command(flatten)]
        targets: TargetArgs,
        #[command(flatten)]
        readiness: ReadinessArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Say whether objects are ready now, or with no target the whole cluster
    Status {
        #[command(flatten)]
        targets: TargetArgs,
        /// Check the objects in the files as they stand there, and ask no cluster
        #[arg(long)]
        offline: bool,
        #[command(flatten)]
        readiness: ReadinessArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Run a cluster file's provisioning steps on this machine, or guard a command so that it succeeds only once
    Provision(ProvisionArgs),
    /// Keep Cluster resources converged, in every namespace or in the one of -n
    Operator {
        /// Print the manifests that install the operator with this image, and exit
        #[arg(long, value_name = "IMAGE")]
        manifests: Option<String>,
        /// The address for /healthz, /readyz and /metrics
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
        listen: SocketAddr,
        /// How many clusters are worked on at once
        #[arg(long, value_name = "N", default_value = "8")]
        parallel: std::num::NonZeroU16,
    },
    /// Serve the credentials addon; `settle up` runs this for you
    Injector {
        /// The settings that `settle up` wrote
        #[arg(long, value_name = "FILE")]
        settings: PathBuf,
        /// The address to serve on
        #[arg(long, value_name = "ADDRESS")]
        listen: SocketAddr,
        /// How long each of its certificates lasts; it is replaced after a third of that
        #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = parse_duration)]
        certificate_lifetime: Duration,
    },
    /// Print the JSON Schema of the cluster file, for editors
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the reference for all commands, as a man page or as Markdown
    #[command(hide = true)]
    Manual {
        #[arg(long)]
        markdown: bool,
    },
    /// Run by the local provider
    #[command(hide = true)]
    SimulateNodes,
}

#[derive(Debug, Subcommand)]
pub(super) enum ImageCommand {
    /// Load images into a local cluster, so that its pods can use them without a registry
    Load {
        /// Files from `docker save`, or OCI archives
        #[arg(value_name = "ARCHIVE", required = true)]
        archives: Vec<PathBuf>,
        #[command(flatten)]
        cluster: ClusterArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
}

#[derive(Debug, Args)]
pub(super) struct ClusterArgs {
    /// The cluster file
    #[arg(short, long = "filename", value_name = "FILE", default_value = "settle.yaml")]
    pub(super) file: PathBuf,
}

#[derive(Debug, Args)]
pub(super) struct InputArgs {
    /// Files, folders, https URLs, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", required_unless_present_any = ["kustomizations", "chart"], num_args = 1..)]
    pub(super) paths: Vec<PathBuf>,
    /// Read the subfolders of folders too
    #[arg(short = 'R', long)]
    pub(super) recursive: bool,
    /// Folders or URLs of kustomizations
    #[arg(short = 'k', long = "kustomize", value_name = "DIR")]
    pub(super) kustomizations: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) chart: ChartArgs,
}

#[derive(Debug, Args)]
pub(super) struct ChartArgs {
    /// A Helm chart in place of manifests: a folder, an archive, a URL, an oci:// reference, or a name in a repository
    #[arg(long, value_name = "CHART", help_heading = "Chart")]
    pub(super) chart: Option<String>,
    /// The version of the chart to pull, or a range
    #[arg(long, value_name = "VERSION", requires = "chart", help_heading = "Chart")]
    pub(super) version: Option<String>,
    /// The URL of the chart's repository
    #[arg(long, value_name = "URL", requires = "chart", help_heading = "Chart")]
    pub(super) repo: Option<String>,
    /// A file of values, or - for standard input; later ones override earlier ones
    #[arg(long, value_name = "FILE", value_delimiter = ',', requires = "chart", help_heading = "Chart")]
    pub(super) values: Vec<PathBuf>,
    /// A value that overrides those from files, written as for Helm's --set
    #[arg(long, value_name = "KEY=VALUE", requires = "chart", help_heading = "Chart")]
    pub(super) set_value: Vec<String>,
    /// Leave out the CRDs in the chart's crds folders
    #[arg(long, requires = "chart", help_heading = "Chart")]
    pub(super) skip_crds: bool,
    /// Reach the OCI registry without TLS
    #[arg(long, requires = "chart", help_heading = "Chart")]
    pub(super) plain_http: bool,
}

#[derive(Debug, Args)]
pub(super) struct PlanArgs {
    #[command(flatten)]
    pub(super) input: InputArgs,
    /// The set that the objects would be recorded as; what it has and the input lacks shows as pruned
    #[arg(long, value_name = "SET")]
    pub(super) name: Option<String>,
    /// Accepted as by `apply`; a plan for a set always shows it
    #[arg(long = "prune", hide = true)]
    _prune: bool,
    #[command(flatten)]
    pub(super) ownership: OwnershipArgs,
    /// Ask no cluster, and show only the order
    #[arg(long)]
    pub(super) offline: bool,
    /// Exit with 4 if anything would change
    #[arg(long, conflicts_with = "offline")]
    pub(super) exit_code: bool,
    /// Let nothing wait for this webhook, or this configuration
    #[arg(long, value_name = "NAME")]
    pub(super) skip_webhook: Vec<String>,
    /// How to print the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub(super) output: PlanFormat,
}

#[derive(Debug, Default, Args)]
pub(super) struct OwnershipArgs {
    /// Take over objects that belong to another set, or to a Helm release
    #[arg(long)]
    pub(super) adopt: bool,
    /// When pruning, delete Namespaces, CRDs, claims and volumes too, with all that is in them
    #[arg(long)]
    pub(super) delete_data: bool,
}

#[derive(Debug, Args)]
pub(super) struct DeleteArgs {
    /// Do not ask first
    #[arg(short, long)]
    pub(super) yes: bool,
    /// Delete Namespaces, CRDs, claims and volumes too, with all that is in them
    #[arg(long)]
    pub(super) delete_data: bool,
}

#[derive(Debug, Args)]
pub(super) struct TargetArgs {
    /// KIND/NAME..., KIND NAME..., or KIND[,KIND...] for all that -l selects
    #[arg(value_name = "TARGET")]
    pub(super) targets: Vec<String>,
    /// Only objects with these labels, such as app=web
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub(super) selector: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub(super) all_namespaces: bool,
    /// Accepted as in kubectl; a kind without names means all of it anyway
    #[arg(long = "all", hide = true)]
    _all: bool,
    /// Manifests that name the objects, or a cluster file
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1..)]
    pub(super) paths: Vec<PathBuf>,
    /// Read the subfolders of folders too
    #[arg(short = 'R', long)]
    pub(super) recursive: bool,
    /// Folders or URLs of kustomizations
    #[arg(short = 'k', long = "kustomize", value_name = "DIR")]
    pub(super) kustomizations: Vec<PathBuf>,
    /// Instead of readiness: condition=NAME[=VALUE], jsonpath={PATH}[=VALUE], cel=EXPR, http=/PATH, create or delete
    #[arg(long = "for", value_name = "EXPR")]
    pub(super) conditions: Vec<String>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Readiness")]
pub(super) struct ReadinessArgs {
    /// Everything must be ready for this long without a break [default: 5s for a cluster, 0 for objects]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) stable_for: Option<Duration>,
    /// A new container without a readiness probe must stay up for this long; 0 turns it off [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) min_uptime: Option<Duration>,
    /// At least this many nodes must be ready
    #[arg(long, value_name = "N")]
    pub(super) nodes: Option<usize>,
    /// At least this many control-plane nodes must be ready
    #[arg(long, value_name = "N")]
    pub(super) control_planes: Option<usize>,
    /// At least this many API servers must be alive
    #[arg(long, value_name = "N")]
    pub(super) api_servers: Option<usize>,
    /// Fail if nothing tells whether an object works
    #[arg(long)]
    pub(super) strict: bool,
    /// Your own readiness rules
    #[arg(long, value_name = "FILE")]
    pub(super) rules: Vec<PathBuf>,
    /// Do without the rules for popular operators
    #[arg(long)]
    pub(super) no_rule_pack: bool,
    /// Do not wait for this object
    #[arg(long, value_name = "KIND/NAME")]
    pub(super) waive: Vec<String>,
    /// Let nothing wait for this webhook, or this configuration
    #[arg(long, value_name = "NAME")]
    pub(super) skip_webhook: Vec<String>,
    /// On simulated nodes, leave out the webhooks and APIServices that pods would serve
    #[arg(long)]
    pub(super) rehearse: bool,
    /// Write the verdicts as a JUnit report
    #[arg(long, value_name = "FILE")]
    pub(super) junit: Option<PathBuf>,
    /// On failure, save nodes, pods, events and logs here
    #[arg(long, value_name = "DIR")]
    pub(super) diagnostics: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(super) struct ProvisionArgs {
    #[command(flatten)]
    pub(super) cluster: ClusterArgs,
    /// Instead of the file's steps, run the command after `--`, unless it has succeeded under this name
    #[arg(long, value_name = "NAME", requires = "command", conflicts_with_all = ["show", "reset", "host", "role"])]
    pub(super) once: Option<String>,
    /// A marker file that also means that it has, and that is written when it does
    #[arg(long, value_name = "PATH", requires = "once")]
    pub(super) sentinel: Option<PathBuf>,
    /// Where the journal is [default: /var/lib/settle for root, or else in SETTLE_HOME]
    #[arg(long, value_name = "DIR")]
    pub(super) state_dir: Option<PathBuf>,
    /// This machine's roles; a step that names roles runs only with one of them
    #[arg(long, value_name = "ROLE", value_delimiter = ',')]
    pub(super) role: Vec<String>,
    /// Work on this host of the file over SSH, and not on this machine
    #[arg(long, value_name = "NAME", conflicts_with_all = ["state_dir", "role"])]
    pub(super) host: Option<String>,
    /// Run this step again, though it has finished
    #[arg(long, value_name = "STEP", conflicts_with_all = ["show", "reset"])]
    pub(super) force: Option<String>,
    /// Only show the journal
    #[arg(long, conflicts_with = "reset")]
    pub(super) show: bool,
    /// Only remove the journal, its logs and its markers, as before making an image
    #[arg(long)]
    pub(super) reset: bool,
    #[command(flatten)]
    pub(super) output: OutputArgs,
    #[arg(last = true, requires = "once")]
    pub(super) command: Vec<OsString>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = None)]
pub(super) struct OutputArgs {
    /// `json` prints one event a line on standard output
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    pub(super) format: Format,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum PlanFormat {
    Text,
    Json,
    Dot,
    Mermaid,
}

impl ProvisionArgs {
    /// Returns true if the file's steps are to be run, as opposed to a guarded command or work on the journal.
    pub(super) fn runs_steps(&self) -> bool {
        self.once.is_none() && !self.show && !self.reset
    }
}
