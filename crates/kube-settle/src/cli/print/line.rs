//! Renders an event as one line of text, or as a few lines if it is a diagnosis.

use std::{fmt::Display, time::Duration};

use console::Style;
use settle_core::{
    event::{Action, ChainLink, Event, StepState},
    text::{count, duration, printable},
    verdict::State,
};

/// How many objects of the slowest chain are named.
const MAX_CHAIN_LINKS: usize = 6;

/// Returns the text for an event, or `None` if the event is not worth a line.
pub(super) fn render(event: &Event, verbose: bool) -> Option<String> {
    let plain = Style::new();
    Some(match event {
        Event::Note { message, .. } => printable(message).into(),
        Event::Warning { message, .. } => labelled("warning:", plain.yellow().bold(), message),
        // A log gets a line only at the start, the middle and the end of a download.
        Event::Download { name, received, total, .. }
            if (received * 100 / total.max(&1)).is_multiple_of(50) =>
        {
            format!("downloading {name}: {} of {} MiB", received >> 20, total >> 20)
        }
        Event::Planned { objects: objects @ 1.., .. } => format!("applying {}", count(*objects, "object")),
        Event::Object { action: Action::Unchanged, reason, .. } if reason.is_empty() && !verbose => {
            return None;
        }
        Event::Object { object, action, reason, .. } => {
            let word = format!("{action:?}").to_lowercase();
            labelled(&format!("{word:10}"), plain.cyan(), &with_reason(object, reason))
        }
        Event::Verdict { verdict: State::Ready, reason, .. } if reason.is_empty() && !verbose => return None,
        Event::Verdict { object, verdict, reason, .. } => {
            verdict_line(*verdict, &with_reason(object, reason))
        }
        Event::Cluster { verdict, reason, .. } => verdict_line(*verdict, &format!("cluster: {reason}")),
        Event::Diagnosis { object, causes, .. } if !causes.is_empty() => {
            let heading = labelled(&format!("{:10}", "why"), plain.yellow(), &object.to_string());
            super::error::cause_lines(object, causes)
                .iter()
                .fold(heading, |text, line| format!("{text}\n{:15}{line}", ""))
        }
        Event::Phase { phase, operation: Some(operation), changes, .. } => {
            let more = changes.iter().filter(|change| *change != operation).count();
            let more = if more > 0 { format!(" ({more} more to do)") } else { String::new() };
            labelled(
                &format!("{:10}", format!("{phase:?}").to_lowercase()),
                plain.cyan(),
                &format!("{operation}{more}"),
            )
        }
        Event::Step { state: StepState::Skipped, reason, .. } if reason.is_empty() && !verbose => {
            return None;
        }
        Event::Step { host, step, state, reason, .. } => {
            let subject = [host.as_str(), step]
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(": ");
            let style = if *state == StepState::Failed { plain.red() } else { plain.cyan() };
            labelled(
                &format!("{:10}", format!("{state:?}").to_lowercase()),
                style,
                &with_reason(&subject, reason),
            )
        }
        Event::Notes { release, namespace, text, .. } => {
            quoted(&format!("notes of the release {release} in {namespace}"), text)
        }
        Event::Log { object, container, text, .. } => {
            let source = plain.dim().for_stderr().apply_to(format!("{} {container} |", object.short()));
            text.lines().map(|line| format!("{source} {}", printable(line))).collect::<Vec<_>>().join("\n")
        }
        Event::Chain { links, .. } => chain(links),
        Event::Rollback { to, .. } => format!("rolling back to revision {to}"),
        Event::Recorded { revision, .. } => format!("recorded as revision {revision}"),
        Event::Api { available: true, .. } => "the API server is back".into(),
        Event::Api { reason, .. } => {
            labelled("the API server is away:", plain.yellow(), &format!("{reason}; carrying on"))
        }
        _ => return None,
    })
}

/// Returns the lines with which `settle status` shows a phase event in full, or none for any other event.
pub(super) fn phase_lines(event: &Event) -> Vec<String> {
    let Event::Phase { phase, observed_generation, conditions, changes, operation, .. } = event else {
        return Vec::new();
    };
    let conditions: Vec<String> =
        conditions.iter().map(|condition| format!("{}={}", condition.r#type, condition.status)).collect();
    let heading =
        format!("{:10} {phase:?} at generation {observed_generation} ({})", "phase", conditions.join(", "));
    let mut lines = vec![heading];
    if let Some(operation) = operation {
        lines.push(format!("{:10} {operation}", "in flight"));
    }
    for change in changes.iter().filter(|change| Some(*change) != operation.as_ref()) {
        lines.push(format!("{:10} {change}", "to do"));
    }
    lines
}

/// Returns `object: reason`, or only the object if the reason is empty.
pub(super) fn with_reason(object: &impl Display, reason: &str) -> String {
    if reason.is_empty() { object.to_string() } else { format!("{object}: {reason}") }
}

pub(super) fn verdict_line(state: State, text: &str) -> String {
    let style = match state {
        State::Ready => Style::new().green(),
        State::Failed => Style::new().red(),
        _ => Style::new().yellow(),
    };
    labelled(&format!("{state:10}"), style, text)
}

/// Returns a chain of dependencies with its times. Of a long one, only the slowest links are named.
fn chain(links: &[ChainLink]) -> String {
    let time = |seconds: f64| duration(Duration::from_secs_f64(seconds));
    let mut slowest: Vec<usize> = (0..links.len()).collect();
    slowest.sort_by(|a, b| links[*b].seconds.total_cmp(&links[*a].seconds));
    slowest.truncate(MAX_CHAIN_LINKS);
    let describe = |(index, link): (usize, &ChainLink)| match slowest.contains(&index) {
        true => format!("{} ({})", link.object.short(), time(link.seconds)),
        false => "...".into(),
    };
    let mut names: Vec<String> = links.iter().enumerate().map(describe).collect();
    names.dedup_by(|a, b| a == "..." && b == "...");
    let total = time(links.iter().map(|link| link.seconds).sum());
    format!("slowest chain, {total}: {}", printable(&names.join(" -> ")))
}

/// Returns a heading, and under it a text from a chart with a bar before each line.
fn quoted(heading: &str, text: &str) -> String {
    let heading = format!("{}:", Style::new().bold().for_stderr().apply_to(printable(heading)));
    text.lines().fold(heading, |quoted, line| format!("{quoted}\n{:8}| {}", "", printable(line)))
}

fn labelled(label: &str, style: Style, text: &str) -> String {
    format!("{} {}", style.for_stderr().apply_to(label), printable(text))
}
