//! `${NAME}` and `${NAME:-default}`. `$${` stands for `${`.
//!
//! Each reference is hidden behind a marker while the text is parsed, and filled in afterwards. So a value
//! can never change the structure around it, and a reference in a comment needs no value.

use std::borrow::Cow;

use serde_json::Value;

/// Gives the value of a variable, if it is set.
pub type Variables<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

/// Private-use characters, around the number of a reference.
const OPEN: char = '\u{f8f0}';
const CLOSE: char = '\u{f8f1}';

#[derive(Default)]
pub(super) struct Filling {
    /// What each marker stands for, or the name of the variable that is not set.
    values: Vec<Result<String, String>>,
}

impl Filling {
    pub(super) fn hide<'t>(text: &'t str, variables: Option<Variables<'_>>) -> (Cow<'t, str>, Self) {
        let (mut filling, mut hidden, mut rest) = (Self::default(), String::new(), text);
        let Some(variables) = variables else { return (text.into(), filling) };
        while let Some(at) = rest.find(['$', OPEN]) {
            let (before, from) = rest.split_at(at);
            let (length, value) = match reference(from) {
                Some((length, name, default)) => {
                    let value = variables(name)
                        .filter(|value| default.is_none() || !value.is_empty())
                        .or(default.map(Into::into));
                    (length, value.ok_or_else(|| name.to_owned()))
                }
                None if from.starts_with("$${") => (3, Ok("${".into())),
                None if from.starts_with(OPEN) => (OPEN.len_utf8(), Ok(OPEN.into())),
                None => (1, Ok("$".into())),
            };
            hidden.extend([before, &format!("{OPEN}{}{CLOSE}", filling.values.len())]);
            filling.values.push(value);
            rest = &from[length..];
        }
        ((hidden + rest).into(), filling)
    }

    /// `None` if `scalar` holds no marker. The error names a variable that is not set.
    pub(super) fn fill(&self, scalar: &str, is_plain: bool) -> Result<Option<Value>, &str> {
        if self.values.is_empty() || !scalar.contains(OPEN) {
            return Ok(None);
        }
        let mut pieces = scalar.split(OPEN);
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let marker = piece
                .split_once(CLOSE)
                .and_then(|(number, after)| Some((self.values.get(number.parse::<usize>().ok()?)?, after)));
            match marker {
                Some((value, after)) => {
                    text.extend([value.as_ref().map_err(String::as_str)?.as_str(), after])
                }
                None => text.push_str(piece),
            }
        }
        // Anything else that YAML would read as a number, such as 1.30 or 0123, would lose characters.
        let typed = serde_json::from_str::<Value>(&text)
            .ok()
            .filter(|value| (value.is_boolean() || value.is_i64()) && value.to_string().len() == text.len());
        Ok(Some(typed.filter(|_| is_plain).unwrap_or(text.into())))
    }
}

/// The length, the name and the default of the reference that `text` starts with.
fn reference(text: &str) -> Option<(usize, &str, Option<&str>)> {
    const MAX_REFERENCE_LENGTH: usize = 1024;
    let rest = text.strip_prefix("${")?;
    let inside = &rest[..rest
        .bytes()
        .take(MAX_REFERENCE_LENGTH)
        .take_while(|byte| *byte != b'\n')
        .position(|byte| byte == b'}')?];
    let (name, default) =
        inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
    is_name(name).then_some((inside.len() + 3, name, default))
}

pub fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
