//! Keeps the values of variables out of errors, whoever has written those: Settle, a library, Helm or the API server.

use std::collections::BTreeMap;

use super::types::Event;
use crate::{Error, mask::MIN_MASKED_LENGTH, verdict::State};

/// What a run must not show.
#[derive(Default)]
pub(super) struct Redaction {
    /// The name of each variable that has come from outside the cluster file, by its value.
    variables: BTreeMap<String, String>,
}

impl Redaction {
    pub(super) fn add_variable(&mut self, name: &str, value: &str) {
        // Rust and Go both escape a value that they quote.
        let escaped = value.escape_debug().to_string().replace("\\'", "'");
        for spelling in [value.trim(), &escaped].into_iter().filter(|spelling| !spelling.is_empty()) {
            self.variables.insert(spelling.into(), name.into());
        }
    }

    /// Returns the event as it may be shown, or `None` if that is as it is.
    pub(super) fn event(&self, event: &Event) -> Option<Event> {
        if self.variables.is_empty() {
            return None;
        }
        let mut event = event.clone();
        match &mut event {
            Event::Warning { message } => self.hide_variables(message, &[]),
            Event::Verdict { object, verdict: State::Failed, reason, .. } => {
                self.hide_variables(reason, &[&object.name, &object.namespace]);
            }
            _ => return None,
        }
        Some(event)
    }

    pub(super) fn error(&self, mut error: Error) -> Error {
        let names: Vec<String> = error
            .problems
            .iter()
            .flat_map(|problem| [problem.object.name.clone(), problem.object.namespace.clone()])
            .collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let mut texts = vec![&mut error.message];
        texts.extend(error.details.iter_mut().chain(&mut error.hint));
        for problem in &mut error.problems {
            texts.push(&mut problem.reason);
            for cause in &mut problem.causes {
                texts.push(&mut cause.reason);
                texts.extend(&mut cause.log);
            }
        }
        for text in texts {
            self.hide_variables(text, &names);
        }
        error
    }

    /// Writes `${NAME}` in place of each value. One that is among the `names` of objects is shown there anyway, and stays.
    fn hide_variables(&self, text: &mut String, names: &[&str]) {
        let mut hidden = String::new();
        let mut rest = text.as_str();
        while let Some(first) = rest.chars().next() {
            let before = text[..text.len() - rest.len()].chars().next_back();
            let is_here = |value: &str| {
                rest.strip_prefix(value)
                    .is_some_and(|after| stands_alone(before, value, after.chars().next()))
            };
            let found =
                self.variables.iter().filter(|(value, _)| is_here(value) && !names.contains(&value.as_str()));
            match found.max_by_key(|(value, _)| value.len()) {
                Some((value, name)) => {
                    hidden.push_str(&format!("${{{name}}}"));
                    rest = &rest[value.len()..];
                }
                None => {
                    hidden.push(first);
                    rest = &rest[first.len_utf8()..];
                }
            }
        }
        *text = hidden;
    }
}

/// Returns true if `value` is likely to be meant, between these two characters. A short one occurs by chance, and so counts
/// only in quotes. One that is only a little longer counts only as a whole word.
fn stands_alone(before: Option<char>, value: &str, after: Option<char>) -> bool {
    match value.len() {
        ..MIN_MASKED_LENGTH => before == after && before.is_some_and(|mark| "`'\"".contains(mark)),
        MIN_MASKED_LENGTH..8 => !before.into_iter().chain(after).any(char::is_alphanumeric),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_gives_way_to_the_name_of_its_variable() {
        let mut redaction = Redaction::default();
        for (name, value) in [("N", "1"), ("ENV", "prod"), ("KEY", "p\"ss\nword")] {
            redaction.add_variable(name, value);
        }
        let error = Error::input(r#"1 of `1` in prod/production: found "p\"ss\nword""#).hint("xp\"ss\nwordx");
        let error = redaction.error(error);
        assert_eq!(error.message, r#"1 of `${N}` in ${ENV}/production: found "${KEY}""#);
        assert_eq!(error.hint.unwrap(), "x${KEY}x");
    }
}
