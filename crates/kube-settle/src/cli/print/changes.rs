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
        let waits = diff.step.map(|step| prerequisite_lines(plan, &prerequisites[step])).unwrap_or_default();
        text += &block(diff, &place, &waits);
    }
    format!("{text}{}\n", totals(diffs))
}

/// Returns a heading and the diff for each object that differs between two revisions.
pub(in crate::cli) fn between_revisions(diffs: &[ObjectDiff]) -> String {
    if diffs.is_empty() {
        return "Their manifests are the same\n".into();
    }
    diffs.iter().map(|diff| block(diff, "", &[])).collect()
}

fn block(diff: &ObjectDiff, place: &str, prerequisites: &[String]) -> String {
    let heading = line::with_reason(&format!("{}{place}", diff.id), &diff.reason);
    let mut text = format!("{} {}\n", Style::new().bold().apply_to(diff.kind.name()), printable(&heading));
    for line in prerequisites {
        text += &format!("{}\n", printable(line));
    }
    for line in diff.text.lines() {
        let style = match line.as_bytes() {
            [b'+', ..] => Style::new().green(),
            [b'-', ..] => Style::new().red(),
            _ => Style::new().dim(),
        };
        text += &format!("    {}\n", style.apply_to(printable(line)));
    }
    text + "\n"
}

pub(super) fn totals(diffs: &[ObjectDiff]) -> String {
    let total = |kind: DiffKind| diffs.iter().filter(|diff| diff.kind == kind).count();
    let changes: Vec<String> =
        [DiffKind::Create, DiffKind::Update, DiffKind::Recreate, DiffKind::Restart, DiffKind::Prune]
            .into_iter()
            .filter(|kind| total(*kind) > 0)
            .map(|kind| format!("{} to {}", total(kind), kind.name()))
            .collect();
    let changes = if changes.is_empty() { "No changes".into() } else { changes.join(", ") };
    format!("{changes}, {} unchanged", total(DiffKind::Unchanged))
}
