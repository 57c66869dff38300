//! Guesses from its English words what a phase, a condition's type or a field's name says about readiness.

use std::{collections::HashMap, sync::LazyLock};

use super::vocabulary::{BAD, FEATURES, GOOD, OFF, PHRASES, STARTING, STEP, UNDER_WAY};

/// What a word says about an object. Among the words of one text, a later variant outweighs an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Meaning {
    /// A step has been taken, as with `Created`.
    Step,
    Good,
    /// It is switched off, as with `Paused`.
    Off,
    InProgress,
    Bad,
}

/// The meaning of each word that has one by itself.
static MEANINGS: LazyLock<HashMap<&str, Meaning>> = LazyLock::new(|| {
    let lists = [
        (STEP, Meaning::Step),
        (GOOD, Meaning::Good),
        (OFF, Meaning::Off),
        (STARTING, Meaning::InProgress),
        (UNDER_WAY, Meaning::InProgress),
        (BAD, Meaning::Bad),
    ];
    lists.into_iter().flat_map(|(list, meaning)| list.split(' ').map(move |word| (word, meaning))).collect()
});

/// Returns true if `word` is in a list of words that are separated by spaces.
pub(super) fn has(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

/// Splits a name into lower-case words. `TLSNotReady` and `tls_not_ready` both give `tls`, `not` and `ready`.
pub(super) fn split(text: &str) -> Vec<String> {
    let letters: Vec<char> = text.chars().take(200).collect();
    let mut spaced = String::new();
    for (at, &c) in letters.iter().enumerate() {
        let follows_lower = at > 0 && letters[at - 1].is_lowercase();
        if c.is_uppercase() && (follows_lower || letters.get(at + 1).is_some_and(|next| next.is_lowercase()))
        {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(Into::into).collect()
}

/// Splits a text as [`split`] does, but keeps a phrase such as `timed out` together as one word.
pub(super) fn terms(text: &str) -> Vec<String> {
    let mut terms: Vec<String> = Vec::new();
    for word in split(text) {
        match terms.last_mut() {
            Some(last) if PHRASES.contains(&(last, &word)) => last.push_str(&word),
            _ => terms.push(word),
        }
    }
    terms
}

/// Returns true if any word of the text is in the list.
pub(super) fn mentions(text: &str, list: &str) -> bool {
    terms(text).iter().any(|word| has(list, word))
}

/// Returns the meaning of a lower-case word that is in the vocabulary. A good word becomes bad with `un` or `not` in
/// front.
pub(super) fn known_meaning(word: &str) -> Option<Meaning> {
    MEANINGS.get(word).copied().or_else(|| {
        let stem = word.strip_prefix("un").or(word.strip_prefix("not"))?;
        (*MEANINGS.get(stem)? <= Meaning::Good).then_some(Meaning::Bad)
    })
}

/// Returns the meaning of a lower-case word. One outside the vocabulary means work under way if it ends in `ing`.
pub(super) fn meaning_of_word(word: &str) -> Option<Meaning> {
    known_meaning(word).or((word.ends_with("ing") && !has(FEATURES, word)).then_some(Meaning::InProgress))
}

/// Returns the weightiest meaning among the words of a text. A negation reverses the words after it, so `NoErrors`
/// is good and `NotReady` is bad.
pub(super) fn meaning(text: &str) -> Option<Meaning> {
    let words = terms(text);
    let weightiest = |words: &[String]| words.iter().filter_map(|word| meaning_of_word(word)).max();
    let negates = |at: &usize| {
        has("no not non never cannot without", &words[*at]) || (words[*at] == "out" && at + 1 < words.len())
    };
    let Some(at) = (0..words.len()).find(negates) else { return weightiest(&words) };
    let negated = match words[at..].iter().filter_map(|word| known_meaning(word)).max() {
        Some(Meaning::Bad) => Meaning::Good,
        Some(Meaning::Off | Meaning::InProgress) if words[at] == "no" => Meaning::Good,
        Some(Meaning::Off) => Meaning::Step,
        _ => Meaning::Bad,
    };
    weightiest(&words[..at]).max(Some(negated))
}

/// Returns true if the text names trouble outright, as `Failed` does, and not just the absence of something
/// good, as `NotReady` does.
pub(super) fn is_trouble(text: &str) -> bool {
    meaning(text) == Some(Meaning::Bad) && mentions(text, BAD)
}

/// Returns true if the text names work under way in a word of the vocabulary, and not just in one that ends in `ing`.
pub(super) fn is_work(text: &str) -> bool {
    meaning(text) == Some(Meaning::InProgress)
        && terms(text).iter().any(|word| known_meaning(word) == Some(Meaning::InProgress))
}

/// Returns true if the text says that a feature is not in use, as `BackupsDisabled` and `NotRequired` do.
pub(super) fn is_unused(text: &str) -> bool {
    let words = split(text);
    let is_declined = |pair: &[String]| {
        pair[0] == "not"
            && has("applicable configured enabled needed requested required specified used", &pair[1])
    };
    !is_trouble(text) && (mentions(text, "disabled skipped unused") || words.windows(2).any(is_declined))
}

/// Returns true for a name such as `UpgradeAvailable`, which offers something and says nothing about readiness.
pub(super) fn is_offer(text: &str) -> bool {
    mentions(text, "available") && mentions(text, "update updates upgrade upgrades version")
}
