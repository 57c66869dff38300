//! What an apply would change, as text or as JSON.

use console::Style;
use serde_json::json;
use settle_core::{plan::Plan, text::printable};

use super::{json_line, line, plan::waits};
use crate::preview::{DiffKind, ObjectDiff};

fn word(verb: DiffKind) -> String {
    format!("{verb:?}").to_lowercase()
}

pub(in crate::cli) fn text(plan: &Plan, changes: &[ObjectDiff]) -> String {
    let prerequisites = plan.prerequisites();
    let mut text = String::new();
    for ObjectDiff { id, step, verb, reason, diff } in
        changes.iter().filter(|change| change.verb != DiffKind::Unchanged)
    {
        let place = step.map(|step| format!(" ({})", plan.objects[step].location)).unwrap_or_default();
        let heading = line::about(&format!("{id}{place}"), reason);
        text += &format!("{} {}\n", Style::new().bold().apply_to(word(*verb)), printable(&heading));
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
    let total = |verb: DiffKind| changes.iter().filter(|change| change.verb == verb).count();
    let verbs = [DiffKind::Create, DiffKind::Update, DiffKind::Recreate, DiffKind::Restart, DiffKind::Prune];
    let parts: Vec<String> = verbs
        .into_iter()
        .filter(|verb| total(*verb) > 0)
        .map(|verb| format!("{} to {}", total(verb), word(verb)))
        .collect();
    format!(
        "{text}{}, {} unchanged\n",
        if parts.is_empty() { "No changes".into() } else { parts.join(", ") },
        total(DiffKind::Unchanged)
    )
}

pub(in crate::cli) fn json(changes: &[ObjectDiff]) -> String {
    let event = |change: &ObjectDiff| {
        let mut event = json!(change.id);
        for (key, value) in [
            ("event", "change"),
            ("action", &word(change.verb)),
            ("reason", &change.reason),
            ("diff", &change.diff),
        ] {
            event[key] = value.into();
        }
        json_line(&event.to_string())
    };
    changes.iter().map(event).collect()
}
