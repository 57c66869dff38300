//! Renders a plan as Markdown, for a comment on a pull request.

use settle_core::text::{count, printable};
use settle_engine::{Diff, DiffKind, ObjectDiff};

use super::{changes::totals, plan};
use crate::api::plan::{Planned, Preview};

/// GitHub refuses a comment of more than 65,536 characters. This leaves room for the last lines, and for a few of the user's.
const MAX_LENGTH: usize = 60_000;
/// If not everything fits, a reviewer needs to see the earlier kinds most.
const ORDER: [DiffKind; 6] = [
    DiffKind::Prune,
    DiffKind::Recreate,
    DiffKind::Update,
    DiffKind::Restart,
    DiffKind::Create,
    DiffKind::Keep,
];

pub(in crate::cli) fn render(Planned { name, operations, preview, .. }: &Planned) -> String {
    let subject = name.as_ref().map(|name| format!(" for {}", code(name))).unwrap_or_default();
    let mut markdown = format!("### Settle's plan{subject}\n\n");
    if !operations.is_empty() {
        let items: String = operations.iter().map(|operation| format!("- {}\n", code(operation))).collect();
        markdown += &format!("To the cluster itself:\n\n{items}\nThen, to the objects:\n\n");
    }
    let room = MAX_LENGTH.saturating_sub(markdown.len());
    markdown += &match preview {
        Preview::Diff(diff) => changes(diff, room),
        Preview::Order(plan) => {
            Some(fenced("text", &plan::text(plan))).filter(|order| order.len() <= room).unwrap_or_else(|| {
                format!("The order of {} is too long to show.\n", count(plan.objects.len(), "object"))
            })
        }
        Preview::Unavailable => "They can be compared only once the cluster runs.\n".into(),
    };
    markdown
}

/// Returns the totals and a line for each change. As far as there is `room`, a line unfolds into its diff.
fn changes(Diff { objects, .. }: &Diff, mut room: usize) -> String {
    let mut take_room = |length: usize| room.checked_sub(length).map(|rest| room = rest).is_some();
    let changes: Vec<&ObjectDiff> =
        ORDER.iter().flat_map(|kind| objects.iter().filter(move |diff| diff.kind == *kind)).collect();
    let listed = changes.iter().take_while(|diff| take_room(line(diff).len())).count();

    let mut markdown = format!("**{}**\n\n", totals(objects));
    let mut without_diff = 0;
    for diff in &changes[..listed] {
        let (line, folded) = (line(diff), folded(diff));
        if !diff.text.is_empty() && take_room(folded.len() - line.len()) {
            markdown += &folded;
        } else {
            without_diff += usize::from(!diff.text.is_empty());
            markdown += &line;
        }
    }
    for (left_out, noun) in [(without_diff, "diff"), (changes.len() - listed, "more change")] {
        if left_out > 0 {
            markdown +=
                &format!("There is no room for {}. `settle plan` shows all.\n\n", count(left_out, noun));
        }
    }
    markdown
}

fn line(diff: &ObjectDiff) -> String {
    format!("{}\n\n", heading(diff))
}

fn folded(diff: &ObjectDiff) -> String {
    format!("<details><summary>{}</summary>\n\n{}\n</details>\n\n", heading(diff), fenced("diff", &diff.text))
}

fn heading(diff: &ObjectDiff) -> String {
    let reason = if diff.reason.is_empty() { String::new() } else { format!(": {}", code(&diff.reason)) };
    format!("<b>{}</b> {}{reason}", diff.kind.name(), code(&diff.id.to_string()))
}

/// Returns a user's text as inline code, in which neither HTML nor Markdown nor a mention of a person takes effect.
fn code(text: &str) -> String {
    let escape = |c: char| {
        if c.is_ascii_punctuation() && !"-/.,:;()'=".contains(c) {
            format!("&#{};", u32::from(c))
        } else {
            c.into()
        }
    };
    format!("<code>{}</code>", printable(text).chars().map(escape).collect::<String>())
}

/// Returns a code block whose fence is longer than any that the text could have.
fn fenced(language: &str, text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    let lines: String = text.lines().map(|line| format!("{}\n", printable(line))).collect();
    format!("{fence}{language}\n{lines}{fence}\n")
}
