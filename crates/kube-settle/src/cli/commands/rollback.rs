//! `settle rollback`.

use settle_core::{Result, event::Reporter};
use settle_engine::{Confirmation, Diff, Interrupt, RollbackOptions};

use crate::{
    api::{rollback, sets::SetRequest},
    cli::{
        args::{Cli, Format, RollbackArgs},
        environment, print, requests,
    },
    request::{Apply, Converge},
};

pub(super) async fn run(
    cli: &Cli,
    args: &RollbackArgs,
    confirmation: Confirmation,
    interrupt: &Interrupt,
    reporter: &Reporter,
) -> Result<()> {
    let mut request = requests::set(cli, &args.subject, interrupt)?;
    let (SetRequest::Named(_, Apply { readiness, logs, .. })
    | SetRequest::OfClusterFile(Converge { readiness, logs, .. })) = &mut request;
    *readiness = requests::readiness(&args.readiness);
    *logs = requests::logs(&args.logs);

    let options = RollbackOptions {
        to: args.to,
        only: args.only.clone(),
        adopt: args.adopt,
        confirmation,
        origin: environment::origin(None),
    };
    let show = |Diff { plan, objects }: &Diff| {
        for diff in objects {
            reporter.change(&diff.id, diff.kind.name(), &diff.reason, &diff.text);
        }
        if args.output.format == Format::Text {
            print::result_amid_progress(print::changes::text(plan, objects));
        }
    };
    rollback::run(&request, &options, &show, reporter).await
}
