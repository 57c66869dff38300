//! Renders an error for a person to read. The cause comes first, then the evidence, and last a hint on what to try.

use console::style;
use settle_core::{Cause, Error, ObjectId, Problem, text::printable};

/// How many objects an error describes. The rest are only counted.
const MAX_PROBLEMS: usize = 20;
/// How many of the objects that wait for one problem are named under it.
const MAX_HELD_BACK: usize = 5;

pub(super) fn render(error: &Error) -> String {
    let heading = format!("{} {}", style("error:").for_stderr().red().bold(), printable(&error.to_string()));
    // Each block is a list of lines, and an empty line separates it from the next.
    let mut blocks = vec![vec![heading]];
    blocks.push(error.details.iter().map(|line| format!("  {}", printable(line))).collect());
    blocks.extend(error.problems.iter().take(MAX_PROBLEMS).map(problem_lines));
    if let Some(more @ 1..) = error.problems.len().checked_sub(MAX_PROBLEMS) {
        blocks.push(vec![format!("  and {more} more; `-o json` lists them all")]);
    }
    blocks.retain(|block| !block.is_empty());

    let gap = if blocks.len() > 1 { "\n" } else { "" };
    let hint = error
        .hint
        .as_ref()
        .map(|hint| format!("{gap}{} {}\n", style("hint:").for_stderr().cyan().bold(), printable(hint)));
    let body: Vec<String> = blocks.iter().map(|block| block.join("\n") + "\n").collect();
    body.join("\n") + &hint.unwrap_or_default()
}

/// Returns the indented lines that say why `object` is not ready. They do not repeat its name or its namespace.
pub(super) fn cause_lines(object: &ObjectId, causes: &[Cause]) -> Vec<String> {
    let mut lines = Vec::new();
    for Cause { object: subject, reason, log, .. } in causes {
        lines.push(match subject {
            _ if subject == object => format!("    {reason}"),
            _ if subject.namespace == object.namespace => format!("    {}: {reason}", subject.short()),
            _ => format!("    {subject}: {reason}"),
        });
        lines.extend(log.iter().map(|line| format!("      | {line}")));
    }
    lines.iter().map(|line| printable(line).into()).collect()
}

/// Returns the lines about one object that stands in the way, with its causes and the objects that wait for it.
pub(super) fn problem_lines(problem: &Problem) -> Vec<String> {
    let place = problem.location.as_ref().map(|location| format!(" ({location})")).unwrap_or_default();
    let mut lines = vec![format!("  {}{place}: {}", problem.object, problem.reason)];
    lines.extend(cause_lines(&problem.object, &problem.causes));
    if !problem.held_back.is_empty() {
        let mut names: Vec<String> =
            problem.held_back.iter().take(MAX_HELD_BACK).map(|id| id.short()).collect();
        if let Some(more @ 1..) = problem.held_back.len().checked_sub(MAX_HELD_BACK) {
            names.push(format!("and {more} more"));
        }
        lines.push(format!("  held back by it: {}", names.join(", ")));
    }
    lines.iter().map(|line| printable(line).into()).collect()
}
