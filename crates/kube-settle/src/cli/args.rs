//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use settle_core::text::parse_duration;
use settle_kube::Access;

use super::print::Conclusion;

const EXIT_CODES: &str = "\
Exit codes:
  0  settled
  1  failed, and waiting would not help
  2  bad usage or input; nothing was changed
  3  not ready at the deadline";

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
    /// One deadline for the whole run
    #[arg(long, global = true, value_name = "DURATION", default_value = "10m", value_parser = parse_duration, help_heading = "Global options")]
    pub(super) timeout: Duration,
    /// Show every object and every request
    #[arg(short, long, global = true, help_heading = "Global options")]
    pub(super) verbose: bool,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Bring up the cluster in a cluster file, apply its addons, and wait until all is ready
    Up {
        #[command(flatten)]
        cluster: Cluster,
        /// Skip the final wait; the order is still kept
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Delete a local cluster, or remove the addons from an existing one
    Down {
        #[command(flatten)]
        cluster: Cluster,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Print the kubeconfig of a cluster file's cluster
    Kubeconfig {
        #[command(flatten)]
        cluster: Cluster,
        /// Add it to your own kubeconfig instead, and make it the current context
        #[arg(long)]
        merge: bool,
    },
    /// Apply manifests in the order that they imply, and wait until all are ready
    Apply {
        #[command(flatten)]
        input: Input,
        /// Record the objects as this set, in an inventory
        #[arg(long, value_name = "SET")]
        name: Option<String>,
        /// Skip the final wait; the order is still kept
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Show the order in which manifests, or a cluster file's addons, would be applied
    Plan {
        #[command(flatten)]
        input: Input,
        /// The set that the objects would be recorded as
        #[arg(long, value_name = "SET")]
        name: Option<String>,
        /// Ask no cluster
        #[arg(long)]
        offline: bool,
        /// How to print the plan
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: PlanFormat,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Run by the local provider
    #[command(hide = true)]
    SimulateNodes {
        #[arg(long)]
        kubelet_version: String,
    },
}

#[derive(Debug, Args)]
pub(super) struct Cluster {
    /// The cluster file
    #[arg(short, long = "filename", value_name = "FILE", default_value = "settle.yaml")]
    pub(super) file: PathBuf,
}

#[derive(Debug, Args)]
pub(super) struct Input {
    /// Files, folders, https URLs, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true, num_args = 1..)]
    pub(super) paths: Vec<PathBuf>,
    /// Read the subfolders of folders too
    #[arg(short = 'R', long)]
    pub(super) recursive: bool,
}

#[derive(Debug, Args)]
pub(super) struct Output {
    /// `json` prints one event a line on standard output
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    format: Format,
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

impl Cli {
    pub(super) fn access(&self) -> Access {
        Access { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() }
    }
}

impl Command {
    pub(super) fn format(&self) -> Format {
        match self {
            Self::Up { output, .. } | Self::Down { output, .. } | Self::Apply { output, .. } => output.format,
            Self::Plan { output: PlanFormat::Json, .. } => Format::Json,
            _ => Format::Text,
        }
    }

    pub(super) fn conclusion(&self) -> Conclusion {
        match self {
            Self::Up { no_wait: true, .. } | Self::Apply { no_wait: true, .. } => Conclusion::Applied,
            Self::Up { .. } | Self::Apply { .. } => Conclusion::Ready,
            Self::Down { .. } => Conclusion::Down,
            _ => Conclusion::None,
        }
    }
}
