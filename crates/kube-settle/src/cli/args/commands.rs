//! The global flags and the commands.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{ArgAction, Parser, Subcommand};
use settle_core::text::parse_duration;

use super::flags::{
    ClusterArgs, ConnectionArgs, DeleteArgs, DeleteInputArgs, InputArgs, OutputArgs, OwnershipArgs, PlanArgs,
    ProvisionArgs, ReadinessArgs, RollbackArgs, RunArgs, SetArgs, TargetArgs,
};

const EXIT_CODES: &str = "\
Exit codes:
  0  settled
  1  failed, and waiting would not help
  2  bad usage or input; nothing was changed
  3  not ready at the deadline (status: not ready now)
  4  plan --exit-code found changes
  130, 143  interrupted by SIGINT or SIGTERM";

/// Take a Kubernetes cluster from nothing, or from "just created", to really ready
#[derive(Debug, Parser)]
#[command(name = "settle", version, after_help = EXIT_CODES, max_term_width = 110)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,

    /// The kubeconfig to use, instead of KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE", help_heading = "Global options")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME", help_heading = "Global options")]
    pub(crate) context: Option<String>,
    /// The namespace, as in kubectl
    #[arg(short, long, global = true, value_name = "NAME", help_heading = "Global options")]
    pub(crate) namespace: Option<String>,
    /// One deadline for the whole run [default: 10m, or 1h where machines are waited for]
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_duration, help_heading = "Global options")]
    pub(crate) timeout: Option<Duration>,
    /// Which of the cluster file's environments to use
    #[arg(long = "env", global = true, value_name = "NAME", help_heading = "Global options")]
    pub(crate) environment: Option<String>,
    /// Fail unless settle.lock pins exactly the cluster file's remote sources
    #[arg(long, global = true, help_heading = "Global options")]
    pub(crate) locked: bool,
    /// A value for ${NAME} in the cluster file; environment variables give the others
    #[arg(long, global = true, value_name = "NAME=VALUE", help_heading = "Global options")]
    pub(crate) set: Vec<String>,
    /// Show every object and every request; twice, also each change of state and what the run waits for
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = "Global options")]
    pub(crate) verbose: u8,
    #[command(flatten)]
    pub(crate) connection: ConnectionArgs,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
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
        #[arg(long, value_name = "ADDON", value_delimiter = ',', conflicts_with = "plan")]
        only: Vec<String>,
        /// Remove addons, pools and hosts that have left the file without asking
        #[arg(short, long)]
        yes: bool,
        /// Restart the workloads whose pods started without the credentials addon's credentials
        #[arg(long, conflicts_with = "plan")]
        restart_missed: bool,
        #[command(flatten)]
        ownership: OwnershipArgs,
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        readiness: ReadinessArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Pin the remote sources of a cluster file, in all its environments, in settle.lock
    Lock {
        #[command(flatten)]
        cluster: ClusterArgs,
        /// Pin every source to what it is now; without this, pins that exist are kept
        #[arg(long)]
        update: bool,
    },
    /// Pin a cluster file's sources, and copy them and the programs that it needs into a folder
    Vendor {
        /// The folder, which settle.lock then names
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        #[command(flatten)]
        cluster: ClusterArgs,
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
    #[command(mut_arg("paths", |paths| paths.required_unless_present("plan")))]
    #[command(mut_arg("plan", |plan| plan.conflicts_with_all(["paths", "recursive", "kustomizations", "selector", "chart", "name", "prune"])))]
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
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        readiness: ReadinessArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Show what applying manifests, a chart or a cluster file would change, and in what order
    Plan(PlanArgs),
    /// List the revisions of a set or of a cluster file's addons, or show how two of them differ
    History {
        #[command(flatten)]
        subject: SetArgs,
        /// Show how the second revision differs from the first, or what a single one has changed
        #[arg(long, value_name = "REVISION", num_args = 1..=2, action = ArgAction::Set)]
        diff: Vec<u64>,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Take a set or a cluster file's addons back to an earlier revision, and wait until all is ready
    Rollback(RollbackArgs),
    /// List the sets in a namespace, each with its last outcome
    List {
        /// Look in every namespace
        #[arg(short = 'A', long)]
        all_namespaces: bool,
        #[command(flatten)]
        output: OutputArgs,
    },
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
    /// Delete the objects of a set or of manifests, or uninstall a chart
    #[command(group(clap::ArgGroup::new("what").required(true).multiple(true).args(["name", "paths", "kustomizations"])))]
    Delete {
        /// The set, as given to `apply --name`
        #[arg(long, value_name = "SET", conflicts_with_all = ["paths", "kustomizations"])]
        name: Option<String>,
        #[command(flatten)]
        input: DeleteInputArgs,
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
pub(crate) enum ImageCommand {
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
