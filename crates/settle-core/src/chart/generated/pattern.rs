//! Splits a text into the parts that a template has written out, and the gaps that it fills with generated values.

use super::probe::{Kind, Marker};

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
        for (token, other) in first.into_iter().zip(second) {
            match pattern.gaps.last_mut() {
                _ if token != other => {
                    pattern.literals.push(std::mem::take(&mut literal));
                    pattern.gaps.push(Gap { word: token.into(), marker: None });
                }
                // The padding of base64 depends on the value's length, and so belongs to the gap.
                Some(gap) if token == "=" && literal.is_empty() => gap.word.push('='),
                _ => literal.push_str(token),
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

    /// Returns, for each gap, the position of the gap in `earlier` that is the same value, if there is one.
    ///
    /// Two random values that are made in the same way, such as the passwords of two users, are told apart by the words
    /// before them. One is kept only if those fit it better than any other.
    pub(super) fn counterparts_in(&self, earlier: &Self) -> Vec<Option<usize>> {
        let likeness = |gap: usize, other: usize| {
            let [ours, theirs] = [&self.literals[gap], &earlier.literals[other]];
            let is_random = self.gaps[gap].marker.as_ref().is_none_or(|marker| marker.kind == Kind::Random);
            if self.gaps[gap].word != earlier.gaps[other].word {
                0
            } else if ours == theirs || !is_random {
                usize::MAX
            } else {
                words_backwards(ours).zip(words_backwards(theirs)).take_while(|(a, b)| a == b).count()
            }
        };
        let mut counterparts = vec![None; self.gaps.len()];
        for gap in 0..self.gaps.len() {
            let fits = |other: &usize| {
                let score = likeness(gap, *other);
                let is_best = || {
                    (0..earlier.gaps.len()).all(|rival| rival == *other || likeness(gap, rival) < score)
                        && (0..self.gaps.len()).all(|rival| rival == gap || likeness(rival, *other) < score)
                };
                score > 0 && !counterparts.contains(&Some(*other)) && (score == usize::MAX || is_best())
            };
            counterparts[gap] = (0..earlier.gaps.len()).find(fits);
        }
        counterparts
    }
}

fn words_backwards(text: &str) -> impl Iterator<Item = &str> {
    text.rsplit(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the pattern of a text in which each `*` is a password.
    fn pattern(text: &str) -> Pattern {
        let [first, second] = ["0", "1"].map(|digit| text.replace('*', &format!("{}zqr", digit.repeat(24))));
        Pattern::of(&first, &second).unwrap()
    }

    #[test]
    fn a_password_stays_with_its_user() {
        let counterparts = |now: &str, earlier: &str| pattern(now).counterparts_in(&pattern(earlier));
        assert_eq!(counterparts("bob=*\ndave=*\n", "bob=*\ncarol=*\n"), [Some(0), None]);
        let earlier = "level: 1, user: bob, pw: *, user: carol, pw: *";
        assert_eq!(counterparts("level: 2, user: carol, pw: *, user: dave, pw: *", earlier), [Some(1), None]);
        assert_eq!(counterparts("level: 2, key: *", "level: 1, key: *"), [Some(0)]);
    }
}
