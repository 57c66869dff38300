//! `settle plan`.

use std::{fs::File, io::Write, path::Path};

use serde_json::json;
use settle_core::{
    Json, Result,
    event::{Action, PlanEdge, PlanStep, Reporter},
    plan::{Edge, Plan, StepId},
    text::shell_word,
};
use settle_engine::{Diff, DiffKind};

use super::plan_file;
use crate::{
    api::plan::{self, PlanOptions, Preview},
    cli::{
        args::{Cli, PlanArgs, PlanFormat},
        environment, print, requests,
    },
};

pub(super) async fn run(cli: &Cli, args: &PlanArgs, reporter: &Reporter) -> Result<()> {
    let mut request = requests::apply(cli, &args.input, args.name.as_deref(), &args.ownership)?;
    request.prune = args.prune;
    request.readiness.rehearse = args.rehearse;
    request.readiness.skip_webhooks.clone_from(&args.skip_webhook);
    args.out.as_deref().map(plan_file::check_target).transpose()?;
    let options = PlanOptions {
        only: args.only.clone(),
        is_offline: args.offline,
        is_to_be_saved: args.out.is_some(),
        is_dry_run: args.is_dry_run,
    };
    let planned =
        plan::run(&request, &options, &|file: &Path| requests::converge(cli, file), reporter).await?;
    if let (Some(path), Some(to_save)) = (&args.out, &planned.to_save) {
        plan_file::write(path, to_save, reporter).await?;
    }
    if args.output == PlanFormat::Markdown {
        let markdown = print::markdown::render(&planned);
        print::result(&markdown);
        add_to_step_summary(&markdown, reporter);
    }
    let (plan, diffs) = match &planned.preview {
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
        (PlanFormat::Json | PlanFormat::Markdown, _) => {}
    }
    if let (Some(path), Some(saved)) = (&args.out, &planned.to_save) {
        let command = match (&saved.cluster_file, &cli.environment) {
            (None, _) => "apply".into(),
            (Some(_), None) => "up".into(),
            (Some(_), Some(environment)) => format!("up --env {environment}"),
        };
        let path = path.to_string_lossy();
        let how = match saved.bundle.decrypted().creation_rules.is_empty() {
            true => "with the values of its Secrets",
            false => "encrypted for the keys of its SOPS files",
        };
        reporter.note(format!("saved, {how}; `settle {command} --plan {}` applies it", shell_word(&path)));
    }
    Ok(())
}

fn add_to_step_summary(markdown: &str, reporter: &Reporter) {
    let Some(path) = environment::step_summary() else { return };
    let summary = File::options().create(true).append(true).open(&path);
    if let Err(error) = summary.and_then(|mut summary| writeln!(summary, "\n{markdown}")) {
        reporter.warn(format!("cannot add the plan to the step summary in {}: {error}", path.display()));
    }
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
