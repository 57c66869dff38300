//! What a phase, a condition's type or a field's name means, going by its English words.

/// From best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Good,
    Busy,
    Bad,
}

const GOOD: &str = "accepted active admitted applied approved attached available bound complete completed compliant pass passed \
    configured connected created current deployed done established exists finished green health healthy \
    initialized installed issued live ok online operational programmed provisioned published reachable ready \
    reconciled registered resolved running serving stable started succeed succeeded success successful \
    successfully synced synchronized true up updated valid validated verified";

/// Besides every word that ends in `ing`.
const BUSY: &str = "backoff false init paused progress queued requested retry scheduled submitted suspended \
    unknown wait yellow";

const BAD: &str = "abort aborted bad blocked broken canceled cancelled conflict conflicted crash crashed \
    critical dead declined degraded denied disconnected down err error errored errors exceeded expired fail \
    failed failing failure failures fatal fault faulted forbidden inactive incompatible incomplete inconclusive \
    insufficient invalid lost misconfigured mismatch missing offline red refused rejected stalled stopped stuck \
    terminal terminated timeout unable unrecoverable unschedulable unsupported violated violation warning warnings";

/// These end in `ing`, and tell of no work under way.
const STEADY: &str = "alerting archiving autoscaling billing binding listening logging mapping monitoring \
    networking peering replicating routing running serving setting streaming string tracing watching working";

pub(super) fn has(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

/// `TLSNotReady` and `tls_not_ready` both give `tls`, `not`, `ready`.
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

pub(super) fn of_word(word: &str) -> Option<Tone> {
    if has(GOOD, word) {
        Some(Tone::Good)
    } else if has(BAD, word)
        || ["un", "not"].iter().filter_map(|no| word.strip_prefix(no)).any(|w| has(GOOD, w))
    {
        Some(Tone::Bad)
    } else if has(BUSY, word) || (word.ends_with("ing") && !has(STEADY, word)) {
        Some(Tone::Busy)
    } else {
        None
    }
}

/// Whether it names trouble outright, not just the absence of something.
pub(super) fn is_trouble(text: &str) -> bool {
    tone(text) == Some(Tone::Bad) && split(text).iter().any(|word| has(BAD, word))
}

/// The worst of its words, after `no` and `not` have turned the rest around.
pub(super) fn tone(text: &str) -> Option<Tone> {
    let words = split(text);
    if words == ["new"] {
        return Some(Tone::Busy);
    }
    let worst = |words: &[String]| words.iter().filter_map(|word| of_word(word)).max();
    let Some(at) = words.iter().position(|word| has("no not non out cannot without", word)) else {
        return worst(&words);
    };
    let negated = match worst(&words[at..]) {
        Some(Tone::Bad) => Tone::Good,
        _ => Tone::Bad,
    };
    worst(&words[..at]).max(Some(negated))
}
