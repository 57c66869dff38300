//! Fills in `${NAME}` and `${NAME:-default}`. A literal `${` is written `$${`.
//!
//! Each reference is replaced by a numbered marker before the text is parsed, and its value is put in
//! afterwards. So a value can never change the structure around it, and a reference in a comment needs no
//! value.

use serde_json::Value;

/// A function that returns the value of a variable, or `None` if it is not set.
pub type Variables<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

/// A marker is a number between this character and the next, both of which Unicode keeps for private use.
const MARKER_START: char = '\u{f8f0}';
const MARKER_END: char = '\u{f8f1}';

/// The values that the markers in a text stand for.
#[derive(Default)]
pub(super) struct Substitutions {
    /// For each marker, by its number, the text to put in, or as the error the name of a variable that is not set.
    values: Vec<Result<String, String>>,
}

impl Substitutions {
    /// Replaces each reference in `text` with a marker, and returns the new text with the markers' values.
    pub(super) fn extract(text: &str, variables: Variables<'_>) -> (String, Self) {
        let mut values = Vec::new();
        let mut marked = String::new();
        let mut rest = text;
        while let Some(at) = rest.find(['$', MARKER_START]) {
            let (before, from) = rest.split_at(at);
            let (length, value) = match Reference::at_start_of(from) {
                Some(reference) => (reference.length, reference.value(variables)),
                None if from.starts_with("$${") => (3, Ok("${".into())),
                // The text's own marker characters are replaced too, so that it cannot forge a marker.
                None if from.starts_with(MARKER_START) => (MARKER_START.len_utf8(), Ok(MARKER_START.into())),
                None => (1, Ok("$".into())),
            };
            marked.push_str(before);
            marked.push_str(&format!("{MARKER_START}{}{MARKER_END}", values.len()));
            values.push(value);
            rest = &from[length..];
        }
        (marked + rest, Self { values })
    }

    /// Replaces the markers in a scalar with their values. Returns `None` if it has none, and as the error
    /// the name of a variable that is not set. A plain (unquoted) scalar may become an integer or a boolean.
    pub(super) fn fill(&self, scalar: &str, is_plain: bool) -> Result<Option<Value>, &str> {
        if self.values.is_empty() || !scalar.contains(MARKER_START) {
            return Ok(None);
        }
        let mut pieces = scalar.split(MARKER_START);
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let marker = piece
                .split_once(MARKER_END)
                .and_then(|(number, after)| Some((self.values.get(number.parse::<usize>().ok()?)?, after)));
            match marker {
                Some((value, after)) => {
                    text.push_str(value.as_ref().map_err(String::as_str)?);
                    text.push_str(after);
                }
                None => text.push_str(piece),
            }
        }
        // Anything else that YAML would read as a number, such as 1.30 or 0123, stays text so as to lose no digit.
        if is_plain
            && let Ok(typed) = serde_json::from_str::<Value>(&text)
            && (typed.is_boolean() || typed.is_i64())
            && typed.to_string().len() == text.len()
        {
            return Ok(Some(typed));
        }
        Ok(Some(text.into()))
    }
}

/// One `${NAME}` or `${NAME:-default}`.
struct Reference<'a> {
    /// Its length in bytes, with the dollar sign and the braces.
    length: usize,
    name: &'a str,
    default: Option<&'a str>,
}

impl<'a> Reference<'a> {
    /// Parses the reference that `text` starts with, if any. It must end on the same line.
    fn at_start_of(text: &'a str) -> Option<Self> {
        const MAX_LENGTH: usize = 1024;
        let rest = text.strip_prefix("${")?;
        let end =
            rest.bytes().take(MAX_LENGTH).take_while(|byte| *byte != b'\n').position(|byte| byte == b'}')?;
        let inside = &rest[..end];
        let (name, default) = match inside.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (inside, None),
        };
        is_name(name).then_some(Self { length: inside.len() + "${}".len(), name, default })
    }

    /// Returns the variable's value, or the default if it is unset or empty. With neither, the error is its name.
    fn value(&self, variables: Variables<'_>) -> Result<String, String> {
        match (variables(self.name), self.default) {
            (Some(value), Some(default)) if value.is_empty() => Ok(default.into()),
            (Some(value), _) => Ok(value),
            (None, Some(default)) => Ok(default.into()),
            (None, None) => Err(self.name.into()),
        }
    }
}

/// Returns true if `name` can name a variable: it has only letters, digits and `_`, and does not start with a
/// digit.
pub fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
