//! Workflow commands for GitHub Actions.

use settle_core::{Error, Location, text::printable};

use super::error;

pub(super) const END_GROUP: &str = "::endgroup::\n";
/// GitHub shows no more for one step.
const MAX_ANNOTATIONS: usize = 10;

pub(super) fn group(title: &str) -> String {
    format!("::group::{}\n", data(title))
}

pub(super) fn warning(message: &str) -> String {
    format!("::warning::{}\n", data(&printable(message)))
}

/// One annotation for each object, on its line of its manifest, or else one for the error as a whole.
pub(super) fn annotations(error: &Error) -> String {
    if error.problems.is_empty() {
        let lines = [&error.message].into_iter().chain(&error.details).chain(&error.hint);
        let lines: Vec<_> = lines.map(|line| printable(line)).collect();
        return annotation("Settle", error.location.as_deref(), &lines.join("\n"));
    }
    let problems = error.problems.iter().take(MAX_ANNOTATIONS);
    problems
        .map(|problem| {
            annotation(
                &problem.object.to_string(),
                problem.location.as_ref(),
                &error::problem(problem).join("\n"),
            )
        })
        .collect()
}

fn annotation(title: &str, location: Option<&Location>, message: &str) -> String {
    let place = location.map(|Location { file, line, .. }| format!("file={},line={line},", property(file)));
    format!(
        "::error {}title={}::{}\n",
        place.unwrap_or_default(),
        property(title),
        data(message.trim_start())
    )
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(&printable(text)).replace(':', "%3A").replace(',', "%2C")
}
