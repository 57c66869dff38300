//! Renders what an apply would change, which is the result of `settle plan` against a cluster.

use console::Style;
use settle_core::{plan::Plan, text::printable};
use settle_engine::{DiffKind, ObjectDiff};

use super::{line, plan::prerequisite_lines};

/// Returns a heading, the prerequisites and the diff for each object that would change, and then the totals.
pub(in crate::cli) fn text(plan: &Plan, diffs: &[ObjectDiff]) -> String {
    let prerequisites = plan.prerequisites();
    let mut text = String::new();
    for diff in diffs.iter().filter(|diff| diff.kind != DiffKind::Unchanged) {
        let place = diff.step.map(|step| format!(" ({})", plan.objects[step].location)).unwrap_or_default();
        let heading = line::with_reason(&format!("{}{place}", diff.id), &diff.reason);
        text += &format!("{} {}\n", Style::new().bold().apply_to(diff.kind.name()), printable(&heading));
        if let Some(step) = diff.step {
            for line in prerequisite_lines(plan, &prerequisites[step]) {
                text += &format!("{}\n", printable(&line));
            }
        }
        for line in diff.text.lines() {
            let style = match line.as_bytes() {
                [b'+', ..] => Style::new().green(),
                [b'-', ..] => Style::new().red(),
                _ => Style::new().dim(),
            };
            text += &format!("    {}\n", style.apply_to(printable(line)));
        }
        text += "\n";
    }
    text + &totals(diffs)
}

fn totals(diffs: &[ObjectDiff]) -> String {
    let total = |kind: DiffKind| diffs.iter().filter(|diff| diff.kind == kind).count();
    let changes: Vec<String> =
        [DiffKind::Create, DiffKind::Update, DiffKind::Recreate, DiffKind::Restart, DiffKind::Prune]
            .into_iter()
            .filter(|kind| total(*kind) > 0)
            .map(|kind| format!("{} to {}", total(kind), kind.name()))
            .collect();
    let changes = if changes.is_empty() { "No changes".into() } else { changes.join(", ") };
    format!("{changes}, {} unchanged\n", total(DiffKind::Unchanged))
}
