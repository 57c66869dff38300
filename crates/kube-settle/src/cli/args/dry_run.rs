//! Turns `apply --dry-run` and `up --dry-run` into the `plan` that they stand for.

use super::{
    commands::Command,
    flags::{
        DryRun, Format, InputArgs, OutputArgs, OwnershipArgs, PlanArgs, PlanFormat, ReadinessArgs, RunArgs,
    },
};

impl Command {
    pub(in crate::cli) fn with_dry_run_as_plan(self) -> Self {
        let is_dry = |run: &RunArgs| matches!(run.dry_run, Some(DryRun::Server | DryRun::Client));
        match self {
            Self::Apply { input, name, prune, ownership, run, readiness, output } if is_dry(&run) => {
                Self::Plan(PlanArgs { name, prune, ..plan(input, ownership, &run, readiness, &output) })
            }
            Self::Up { cluster, only, ownership, run, readiness, output, .. } if is_dry(&run) => {
                let input = InputArgs { paths: vec![cluster.file], ..InputArgs::default() };
                Self::Plan(PlanArgs { only, ..plan(input, ownership, &run, readiness, &output) })
            }
            other => other,
        }
    }
}

fn plan(
    input: InputArgs,
    ownership: OwnershipArgs,
    run: &RunArgs,
    readiness: ReadinessArgs,
    output: &OutputArgs,
) -> PlanArgs {
    PlanArgs {
        input,
        name: None,
        prune: false,
        only: Vec::new(),
        ownership,
        offline: run.dry_run == Some(DryRun::Client),
        exit_code: false,
        skip_webhook: readiness.skip_webhook,
        rehearse: readiness.rehearse,
        out: None,
        output: if output.format == Format::Json { PlanFormat::Json } else { PlanFormat::Text },
        is_dry_run: true,
    }
}
