//! The final verdicts as a JUnit report: one test case for each object, and one for the run.

use std::{fs, path::Path, time::Duration};

use settle_core::{
    Error, Result,
    text::printable,
    verdict::{State, Verdict},
};

use super::{
    board::{self, Board},
    error,
};

/// Finds out before the run that the report cannot be written, and leaves no earlier one in its place.
pub(in crate::cli) fn reserve(path: &Path) -> Result<()> {
    let create = || path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, ""));
    create().map_err(|error| Error::input(format!("cannot write {}: {error}", path.display())))
}

pub(super) fn render(board: &Board, took: Duration) -> String {
    let mut verdicts = board.verdicts.clone();
    let problems = board.error.iter().flat_map(|error| &error.problems);
    for problem in problems.clone() {
        let held_back = problem.held_back.iter().map(|id| (id, format!("held back by {}", problem.object)));
        let reasons = held_back.chain([(&problem.object, problem.reason.clone())]);
        verdicts.extend(reasons.map(|(id, reason)| (Some(id.clone()), Verdict::pending(reason))));
    }

    let failure = |message: &str, lines: &[String]| {
        let lines: Vec<String> = lines.iter().map(|line| escape(line)).collect();
        format!("<failure message=\"{}\">{}</failure>", escape(message), lines.join("\n"))
    };
    let mut cases = vec![(
        "run".to_owned(),
        board.error.as_ref().map(|error| failure(&error.to_string(), &error.details)),
    )];
    for (subject, Verdict { state, reason, .. }) in &verdicts {
        let problem = problems.clone().find(|problem| Some(&problem.object) == subject.as_ref());
        let outcome = match state {
            State::Ready => None,
            _ if state.passes() || board.error.is_none() => {
                Some(format!("<skipped message=\"{}\"/>", escape(reason)))
            }
            _ => Some(failure(reason, &problem.map(error::problem).unwrap_or_default())),
        };
        cases.push((board::name(subject.as_ref()), outcome));
    }

    let with = |tag: &str| {
        cases.iter().filter(|(_, outcome)| outcome.as_ref().is_some_and(|xml| xml.starts_with(tag))).count()
    };
    let (tests, failures, skipped, time) =
        (cases.len(), with("<failure"), with("<skipped"), took.as_secs_f64());
    let case = |(name, outcome): &(String, Option<String>)| {
        format!(
            "    <testcase classname=\"settle\" name=\"{}\">{}</testcase>\n",
            escape(name),
            outcome.as_deref().unwrap_or_default()
        )
    };
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  \
         <testsuite name=\"settle\" tests=\"{tests}\" failures=\"{failures}\" errors=\"0\" skipped=\"{skipped}\" time=\"{time:.3}\">\n\
         {}  </testsuite>\n</testsuites>\n",
        cases.iter().map(case).collect::<String>()
    )
}

fn escape(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
