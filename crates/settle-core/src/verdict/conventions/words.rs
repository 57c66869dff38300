//! Guesses from its English words what a phase, a condition's type or a field's name says about readiness.

/// What a word says about an object. The variants are ordered from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Meaning {
    Good,
    InProgress,
    Bad,
}

/// Words that say that something works or has succeeded.
const GOOD: &str = "accepted active admitted applied approved attached available bound complete completed \
    compliant configured connected created current deployed done established exists finished green health \
    healthy initialized installed issued live ok online operational pass passed programmed provisioned \
    published reachable ready reconciled registered resolved running serving stable started succeed succeeded \
    success successful successfully synced synchronized true up updated valid validated verified";

/// Words that say that something is not there yet. So does any word that ends in `ing`, unless another list has it.
const IN_PROGRESS: &str = "backoff false init paused progress queued requested retry scheduled submitted suspended \
    unknown wait yellow";

/// Words that name trouble.
const BAD: &str = "abort aborted bad blocked broken canceled cancelled conflict conflicted crash crashed \
    critical dead declined degraded denied disconnected down err error errored errors exceeded expired fail \
    failed failing failure failures fatal fault faulted forbidden inactive incompatible incomplete inconclusive \
    insufficient invalid lost misconfigured mismatch missing offline red refused rejected stalled stopped stuck \
    terminal terminated timeout unable unrecoverable unschedulable unsupported violated violation warning warnings";

/// Words that end in `ing`, but describe a steady state or a feature and not work under way.
const NOT_IN_PROGRESS: &str = "alerting archiving autoscaling billing binding listening logging mapping monitoring \
    networking peering replicating routing running serving setting streaming string tracing watching working";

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

/// Returns the meaning of one lower-case word, if it has any. A good word becomes bad with `un` or `not` in front.
pub(super) fn meaning_of_word(word: &str) -> Option<Meaning> {
    if has(GOOD, word) {
        Some(Meaning::Good)
    } else if has(BAD, word)
        || ["un", "not"].iter().filter_map(|no| word.strip_prefix(no)).any(|w| has(GOOD, w))
    {
        Some(Meaning::Bad)
    } else if has(IN_PROGRESS, word) || (word.ends_with("ing") && !has(NOT_IN_PROGRESS, word)) {
        Some(Meaning::InProgress)
    } else {
        None
    }
}

/// Returns true if the text names trouble outright, as `Failed` does, and not just the absence of something
/// good, as `NotReady` does.
pub(super) fn is_trouble(text: &str) -> bool {
    meaning(text) == Some(Meaning::Bad) && split(text).iter().any(|word| has(BAD, word))
}

/// Returns the worst meaning among the words of a text. A negation reverses the words after it, so `NoErrors`
/// is good and `NotReady` is bad.
pub(super) fn meaning(text: &str) -> Option<Meaning> {
    let words = split(text);
    if words == ["new"] {
        return Some(Meaning::InProgress);
    }
    let worst = |words: &[String]| words.iter().filter_map(|word| meaning_of_word(word)).max();
    let Some(at) = words.iter().position(|word| has("no not non out cannot without", word)) else {
        return worst(&words);
    };
    let negated = match worst(&words[at..]) {
        Some(Meaning::Bad) => Meaning::Good,
        _ => Meaning::Bad,
    };
    worst(&words[..at]).max(Some(negated))
}
