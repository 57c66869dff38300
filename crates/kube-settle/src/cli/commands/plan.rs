//! `settle plan`.

use std::path::Path;

use serde_json::json;
use settle_core::{
    Json, Result,
    event::{Action, PlanEdge, PlanStep, Reporter},
    plan::{Edge, Plan, StepId},
};
use settle_engine::{Diff, DiffKind};

use crate::{
    api::plan::{self, Preview},
    cli::{
        args::{Cli, PlanArgs, PlanFormat},
        print, requests,
    },
};

pub(super) async fn run(cli: &Cli, args: &PlanArgs, reporter: &Reporter) -> Result<()> {
    let mut request = requests::apply(cli, &args.input, args.name.as_deref(), &args.ownership)?;
    request.readiness.skip_webhooks.clone_from(&args.skip_webhook);
    let preview =
        plan::run(&request, args.offline, &|file: &Path| requests::converge(cli, file), reporter).await?;
    let (plan, diffs) = match &preview {
        Preview::Order(plan) => (plan, None),
        Preview::Diff(Diff { plan, objects }) => (plan, Some(objects)),
        Preview::Unavailable => return Ok(()),
    };

    // The printer shows the events of the plan only as JSON. They are reported in any case, for the summary's counts.
    report_plan(plan, reporter);
    for diff in diffs.into_iter().flatten() {
        reporter.change(&diff.id, diff.kind.name(), &diff.reason, &diff.text);
        reporter.tally(match diff.kind {
            DiffKind::Create => Action::Created,
            DiffKind::Update | DiffKind::Recreate | DiffKind::Restart => Action::Updated,
            DiffKind::Prune => Action::Deleted,
            DiffKind::Keep => Action::Kept,
            DiffKind::Unchanged => Action::Unchanged,
        });
    }
    match (args.output, diffs) {
        (PlanFormat::Text, None) => print::result(&print::plan::text(plan)),
        (PlanFormat::Text, Some(diffs)) => print::result(&print::changes::text(plan, diffs)),
        (PlanFormat::Dot, _) => print::result(&print::plan::dot(plan)),
        (PlanFormat::Mermaid, _) => print::result(&print::plan::mermaid(plan)),
        (PlanFormat::Json, _) => {}
    }
    Ok(())
}

fn report_plan(plan: &Plan, reporter: &Reporter) {
    let step = |&id: &StepId| match plan.objects.get(id) {
        Some(object) => PlanStep::Object {
            id,
            object: object.id.clone(),
            location: object.location.clone(),
            addon: object.addon.to_string(),
        },
        None => PlanStep::Milestone { id, milestone: plan.label(id) },
    };
    let edge = |edge: &Edge| PlanEdge {
        before: edge.before,
        after: edge.after,
        gate: json!(edge.gate).text().into(),
        reason: json!(edge.reason).text().into(),
    };
    reporter.plan(plan.order.iter().map(step).collect(), plan.edges.iter().map(edge).collect());
}
