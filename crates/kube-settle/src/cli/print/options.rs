//! Works out from the command line how a run's events are to be printed.

use std::path::PathBuf;

use crate::cli::args::{
    Cli, Command, Format, ImageCommand, PlanArgs, PlanFormat, ProvisionArgs, RollbackArgs, RunArgs,
};

/// What the arguments say about output.
pub(in crate::cli) struct OutputOptions {
    pub(in crate::cli) format: Format,
    /// The file of `--junit`.
    pub(in crate::cli) junit: Option<PathBuf>,
    pub(super) conclusion: Conclusion,
    pub(super) is_verbose: bool,
}

/// Says how a command that succeeds ends its text output.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Conclusion {
    Ready,
    Applied,
    RolledBack,
    Stopped,
    Loaded,
    Down,
    Deleted,
    Forgotten,
    Waited,
    Tested,
    Provisioned,
    /// It prints every verdict, since those are its result.
    Status,
    /// It prints the changes to the cluster itself as they are reported, and then a plan for the objects.
    TextPlan,
    /// It prints a result of its own, or none.
    None,
}

impl Conclusion {
    /// Returns true if the command shows its progress while it runs.
    pub(super) fn has_progress(self) -> bool {
        !matches!(self, Self::Status | Self::TextPlan | Self::None)
    }

    pub(super) fn applies_objects(self) -> bool {
        matches!(self, Self::Ready | Self::Applied | Self::RolledBack)
    }
}

impl OutputOptions {
    pub(in crate::cli) fn of(cli: &Cli) -> Self {
        let command = &cli.command;
        Self {
            format: format(command),
            junit: junit(command),
            conclusion: conclusion(command),
            is_verbose: cli.verbose > 0,
        }
    }
}

fn format(command: &Command) -> Format {
    match command {
        Command::Up { output, .. }
        | Command::Stop { output, .. }
        | Command::Image(ImageCommand::Load { output, .. })
        | Command::Down { output, .. }
        | Command::Apply { output, .. }
        | Command::History { output, .. }
        | Command::Rollback(RollbackArgs { output, .. })
        | Command::List { output, .. }
        | Command::Test { output, .. }
        | Command::Delete { output, .. }
        | Command::Forget { output, .. }
        | Command::Wait { output, .. }
        | Command::Provision(ProvisionArgs { output, .. })
        | Command::Status { output, .. } => output.format,
        Command::Plan(PlanArgs { output: PlanFormat::Json, .. }) => Format::Json,
        _ => Format::Text,
    }
}

fn junit(command: &Command) -> Option<PathBuf> {
    match command {
        Command::Up { readiness, .. }
        | Command::Apply { readiness, .. }
        | Command::Rollback(RollbackArgs { readiness, .. })
        | Command::Wait { readiness, .. }
        | Command::Status { readiness, .. } => readiness.junit.clone(),
        _ => None,
    }
}

fn conclusion(command: &Command) -> Conclusion {
    match command {
        Command::Up { run: RunArgs { no_wait: true, .. }, .. }
        | Command::Apply { run: RunArgs { no_wait: true, .. }, .. } => Conclusion::Applied,
        Command::Rollback(_) => Conclusion::RolledBack,
        Command::Up { .. } | Command::Apply { .. } => Conclusion::Ready,
        Command::Stop { .. } => Conclusion::Stopped,
        Command::Image(ImageCommand::Load { .. }) => Conclusion::Loaded,
        Command::Down { .. } => Conclusion::Down,
        Command::Delete { .. } => Conclusion::Deleted,
        Command::Forget { .. } => Conclusion::Forgotten,
        Command::Wait { .. } => Conclusion::Waited,
        Command::Test { .. } => Conclusion::Tested,
        Command::Status { .. } => Conclusion::Status,
        Command::Plan(PlanArgs { output: PlanFormat::Text, .. }) => Conclusion::TextPlan,
        Command::Provision(args) if args.runs_steps() => Conclusion::Provisioned,
        _ => Conclusion::None,
    }
}
