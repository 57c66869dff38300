//! Keeps the values of variables out of errors, and decrypted values out of every event. It does not matter who has written
//! the text: Settle, a library, Helm, the API server or a container.

use std::collections::BTreeMap;

use super::types::Event;
use crate::{
    Cause, Error,
    mask::{MASKED, MIN_MASKED_LENGTH, Mask},
    verdict::State,
};

/// What a run must not show.
#[derive(Default)]
pub(super) struct Redaction {
    /// For each value that no error may quote, what to show in its place.
    unquoted: BTreeMap<String, String>,
    pub(super) decrypted: Mask,
}

impl Redaction {
    pub(super) fn add_variable(&mut self, name: &str, value: &str) {
        // Rust and Go both escape a value that they quote.
        let escaped = value.escape_debug().to_string().replace("\\'", "'");
        for spelling in [value.trim(), &escaped].into_iter().filter(|spelling| !spelling.is_empty()) {
            self.unquoted.insert(spelling.into(), format!("${{{name}}}"));
        }
    }

    pub(super) fn add_decrypted(&mut self, value: &str) {
        self.decrypted.add_decrypted(value);
        if (1..MIN_MASKED_LENGTH).contains(&value.len()) {
            self.unquoted.insert(value.into(), MASKED.into());
        }
    }

    /// A plan's diffs are left alone, since they hide whole fields.
    pub(super) fn event(&self, event: &mut Event) {
        match event {
            Event::Warning { message } => self.hide_in_error(message, &[]),
            Event::Verdict { object, verdict: State::Failed, reason, .. } => {
                self.hide_in_error(reason, &[&object.name, &object.namespace]);
            }
            Event::Note { message: text }
            | Event::Object { reason: text, .. }
            | Event::Verdict { reason: text, .. }
            | Event::Notes { text, .. }
            | Event::Log { text, .. } => self.hide_decrypted(text),
            Event::Diagnosis { causes, .. } => texts_of(causes).for_each(|text| self.hide_decrypted(text)),
            _ => {}
        }
    }

    pub(super) fn error(&self, mut error: Error) -> Error {
        let objects = error.problems.iter().map(|problem| problem.object.clone());
        let names: Vec<String> = objects.flat_map(|object| [object.name, object.namespace]).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let mut texts = vec![&mut error.message];
        texts.extend(error.details.iter_mut().chain(&mut error.hint));
        for problem in &mut error.problems {
            texts.push(&mut problem.reason);
            texts.extend(texts_of(&mut problem.causes));
        }
        for text in texts {
            self.hide_in_error(text, &names);
        }
        error
    }

    fn hide_decrypted(&self, text: &mut String) {
        if !self.decrypted.is_empty() {
            *text = self.decrypted.text(text);
        }
    }

    /// Also writes `${NAME}` in place of each variable's value. One that is among the `names` of objects is shown there
    /// anyway, and stays.
    fn hide_in_error(&self, text: &mut String, names: &[&str]) {
        self.hide_decrypted(text);
        let mut hidden = String::new();
        let mut rest = text.as_str();
        while let Some(first) = rest.chars().next() {
            let before = text[..text.len() - rest.len()].chars().next_back();
            let is_here = |value: &str| {
                rest.strip_prefix(value)
                    .is_some_and(|after| stands_alone(before, value, after.chars().next()))
            };
            let found =
                self.unquoted.iter().filter(|(value, _)| is_here(value) && !names.contains(&value.as_str()));
            match found.max_by_key(|(value, _)| value.len()) {
                Some((value, stand_in)) => {
                    hidden.push_str(stand_in);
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

fn texts_of(causes: &mut [Cause]) -> impl Iterator<Item = &mut String> {
    causes.iter_mut().flat_map(|cause| cause.log.iter_mut().chain([&mut cause.reason]))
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
