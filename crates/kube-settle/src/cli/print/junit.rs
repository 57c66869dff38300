//! Renders the final verdicts as a JUnit report, with one test case for each object and one for the run.

use std::{fs, path::Path, time::Duration};

use settle_core::{
    Error, Problem, Result,
    text::printable,
    verdict::{State, Verdict},
};

use super::{
    error,
    run_state::{RunState, subject_name},
};

struct TestCase {
    name: String,
    outcome: Outcome,
}

enum Outcome {
    Passed,
    Skipped { message: String },
    Failed { message: String, details: Vec<String> },
}

/// Empties or creates the report's file before the run. That shows early whether it can be written, and a run that is
/// killed then leaves no older report behind.
pub(in crate::cli) fn reserve(path: &Path) -> Result<()> {
    let create = || path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, ""));
    create().map_err(|error| Error::input(format!("cannot write {}: {error}", path.display())))
}

pub(super) fn render(state: &RunState, elapsed: Duration) -> String {
    let cases = test_cases(state);
    let tests = cases.len();
    let failures = cases.iter().filter(|case| matches!(case.outcome, Outcome::Failed { .. })).count();
    let skipped = cases.iter().filter(|case| matches!(case.outcome, Outcome::Skipped { .. })).count();
    let seconds = elapsed.as_secs_f64();
    let cases: String = cases.iter().map(TestCase::to_xml).collect();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="settle" tests="{tests}" failures="{failures}" errors="0" skipped="{skipped}" time="{seconds:.3}">
{cases}  </testsuite>
</testsuites>
"#
    )
}

fn test_cases(state: &RunState) -> Vec<TestCase> {
    let problems: &[Problem] = state.error.as_ref().map_or(&[], |error| &error.problems);
    // The error also names objects that never got as far as a verdict.
    let mut verdicts = state.verdicts.clone();
    for problem in problems {
        for id in &problem.held_back {
            verdicts.insert(Some(id.clone()), Verdict::pending(format!("held back by {}", problem.object)));
        }
        verdicts.insert(Some(problem.object.clone()), Verdict::pending(problem.reason.clone()));
    }

    let run_outcome = match &state.error {
        Some(error) => Outcome::Failed { message: error.to_string(), details: error.details.clone() },
        None => Outcome::Passed,
    };
    let mut cases = vec![TestCase { name: "run".into(), outcome: run_outcome }];
    for (subject, verdict) in verdicts {
        let outcome = if verdict.state == State::Ready {
            Outcome::Passed
        } else if verdict.state.passes() || state.error.is_none() {
            Outcome::Skipped { message: verdict.reason }
        } else {
            let problem = problems.iter().find(|problem| Some(&problem.object) == subject.as_ref());
            Outcome::Failed {
                message: verdict.reason,
                details: problem.map(error::problem_lines).unwrap_or_default(),
            }
        };
        cases.push(TestCase { name: subject_name(subject.as_ref()), outcome });
    }
    cases
}

impl TestCase {
    fn to_xml(&self) -> String {
        let content = match &self.outcome {
            Outcome::Passed => String::new(),
            Outcome::Skipped { message } => format!("<skipped message=\"{}\"/>", escape(message)),
            Outcome::Failed { message, details } => {
                let details: Vec<String> = details.iter().map(|line| escape(line)).collect();
                format!("<failure message=\"{}\">{}</failure>", escape(message), details.join("\n"))
            }
        };
        format!("    <testcase classname=\"settle\" name=\"{}\">{content}</testcase>\n", escape(&self.name))
    }
}

/// Escapes text for XML, and replaces the characters that XML does not allow at all.
fn escape(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
