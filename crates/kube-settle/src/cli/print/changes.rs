//! What an apply would change, as text.

use console::Style;
use settle_core::{plan::Plan, text::printable};
use settle_engine::{DiffKind, ObjectDiff};

use super::{line, plan::waits};

pub(in crate::cli) fn text(plan: &Plan, changes: &[ObjectDiff]) -> String {
    let prerequisites = plan.prerequisites();
    let mut text = String::new();
    for ObjectDiff { id, step, kind, reason, text: diff } in
        changes.iter().filter(|change| change.kind != DiffKind::Unchanged)
    {
        let place = step.map(|step| format!(" ({})", plan.objects[step].location)).unwrap_or_default();
        let heading = line::about(&format!("{id}{place}"), reason);
        text += &format!("{} {}\n", Style::new().bold().apply_to(kind.name()), printable(&heading));
        text.extend(
            step.iter()
                .flat_map(|step| waits(plan, &prerequisites[*step]))
                .map(|line| format!("{}\n", printable(&line))),
        );
        for line in diff.lines() {
            let style = match line.as_bytes() {
                [b'+', ..] => Style::new().green(),
                [b'-', ..] => Style::new().red(),
                _ => Style::new().dim(),
            };
            text += &format!("    {}\n", style.apply_to(printable(line)));
        }
        text += "\n";
    }
    let total = |verb: DiffKind| changes.iter().filter(|change| change.kind == verb).count();
    let verbs = [DiffKind::Create, DiffKind::Update, DiffKind::Recreate, DiffKind::Restart, DiffKind::Prune];
    let parts: Vec<String> = verbs
        .into_iter()
        .filter(|verb| total(*verb) > 0)
        .map(|verb| format!("{} to {}", total(verb), verb.name()))
        .collect();
    format!(
        "{text}{}, {} unchanged\n",
        if parts.is_empty() { "No changes".into() } else { parts.join(", ") },
        total(DiffKind::Unchanged)
    )
}
