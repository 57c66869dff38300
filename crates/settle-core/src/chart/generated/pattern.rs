//! Splits a text into the parts that a template has written out, and the gaps that it fills with generated values.

use super::probe::Marker;

/// The shape of a text field, as two probes with different seeds show it.
#[derive(Debug, PartialEq)]
pub(super) struct Pattern {
    /// The text before each gap, and then the text after the last.
    literals: Vec<String>,
    pub(super) gaps: Vec<Gap>,
}

/// The place of one generated value.
#[derive(Debug, PartialEq)]
pub(super) struct Gap {
    /// What the first probe has there. It changes exactly when something that the value is made from does.
    pub(super) word: String,
    /// The word before it, which tells apart two values that are made in the same way.
    pub(super) label: String,
    pub(super) marker: Option<Marker>,
}

impl Pattern {
    /// Returns `None` if the probes differ in more than single words.
    pub(super) fn of(first: &str, second: &str) -> Option<Self> {
        let [first, second] = [first, second].map(tokens);
        if first.len() != second.len() {
            return None;
        }
        let mut pattern = Self { literals: Vec::new(), gaps: Vec::new() };
        let mut literal = String::new();
        let mut label = "";
        for (token, other) in first.into_iter().zip(second) {
            match pattern.gaps.last_mut() {
                _ if token != other => {
                    pattern.literals.push(std::mem::take(&mut literal));
                    pattern.gaps.push(Gap { word: token.into(), label: label.into(), marker: None });
                }
                // The padding of base64 depends on the value's length, and so belongs to the gap.
                Some(gap) if token == "=" && literal.is_empty() => gap.word.push('='),
                _ => {
                    literal.push_str(token);
                    if token.starts_with(char::is_alphanumeric) {
                        label = token;
                    }
                }
            }
        }
        pattern.literals.push(literal);
        for gap in &mut pattern.gaps {
            gap.marker = Marker::within(&gap.word);
        }
        Some(pattern)
    }

    /// Returns what `text` has in each gap, or `None` if it does not have this shape.
    pub(super) fn values<'t>(&self, text: &'t str) -> Option<Vec<&'t str>> {
        let (first, following) = self.literals.split_first()?;
        let mut rest = text.strip_prefix(first.as_str())?;
        let Some((last, between)) = following.split_last() else { return rest.is_empty().then(Vec::new) };
        let mut values = Vec::new();
        for literal in between {
            // A PEM block has line breaks and dashes of its own.
            let start = if rest.starts_with("-----BEGIN") { rest.find("-----END")? } else { 0 };
            let (value, after) = rest.split_at(start + rest[start..].find(literal.as_str())?);
            values.push(value);
            rest = &after[literal.len()..];
        }
        values.push(rest.strip_suffix(last.as_str())?);
        Some(values)
    }

    /// Returns the text that has these values in its gaps.
    pub(super) fn fill<'v>(&self, values: impl IntoIterator<Item = &'v str>) -> String {
        let mut values = values.into_iter();
        self.literals
            .iter()
            .flat_map(|literal| [literal.as_str(), values.next().unwrap_or_default()])
            .collect()
    }

    /// Returns, for each gap, the position of the gap in `earlier` that is made from the same things, if there is one.
    pub(super) fn counterparts_in(&self, earlier: &Self) -> Vec<Option<usize>> {
        let mut counterparts = vec![None; self.gaps.len()];
        for needs_same_label in [true, false] {
            for (index, gap) in self.gaps.iter().enumerate() {
                let fits = |position: &usize| {
                    let other = &earlier.gaps[*position];
                    other.word == gap.word
                        && (other.label == gap.label || !needs_same_label)
                        && !counterparts.contains(&Some(*position))
                };
                counterparts[index] = counterparts[index].or_else(|| (0..earlier.gaps.len()).find(fits));
            }
        }
        counterparts
    }
}

/// Splits a text into words, and the single characters between them.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let word = text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len());
        let (token, rest) = text.split_at(word.max(first.len_utf8()));
        tokens.push(token);
        text = rest;
    }
    tokens
}
