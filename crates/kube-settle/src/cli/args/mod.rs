//! The commands and flags, as clap types. Their doc comments are the text of `--help`.

mod commands;
mod dry_run;
mod flags;

pub(super) use self::{
    commands::{Cli, Command, ImageCommand},
    flags::{
        Format, InputArgs, LogArgs, Logs, OwnershipArgs, PlanArgs, PlanFormat, ProvisionArgs, ReadinessArgs,
        RollbackArgs, RunArgs, SetArgs, TargetArgs,
    },
};
