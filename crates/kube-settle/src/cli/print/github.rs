//! Renders the workflow commands with which GitHub Actions folds a log and annotates files.

use settle_core::{Error, Location, text::printable};

use super::error;

pub(super) const END_GROUP: &str = "::endgroup::\n";
/// GitHub shows no more than this many error annotations for one step.
const MAX_ANNOTATIONS: usize = 10;

pub(super) fn group(title: &str) -> String {
    format!("::group::{}\n", escape_data(title))
}

pub(super) fn warning(message: &str) -> String {
    format!("::warning::{}\n", escape_data(&printable(message)))
}

/// Returns an annotation for each object in the error, placed on its line of its manifest. An error that is about no
/// object gets one annotation as a whole.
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
                &error::problem_lines(problem).join("\n"),
            )
        })
        .collect()
}

fn annotation(title: &str, location: Option<&Location>, message: &str) -> String {
    let place =
        location.map(|Location { file, line, .. }| format!("file={},line={line},", escape_property(file)));
    format!(
        "::error {}title={}::{}\n",
        place.unwrap_or_default(),
        escape_property(title),
        escape_data(message.trim_start())
    )
}

/// Escapes the message of a workflow command.
fn escape_data(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

/// Escapes the value of a workflow command's property, such as its `title`.
fn escape_property(text: &str) -> String {
    escape_data(&printable(text)).replace(':', "%3A").replace(',', "%2C")
}
