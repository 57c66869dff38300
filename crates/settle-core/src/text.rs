//! Helpers for text that users write or read: counts, durations, names, suggestions and escaping.

use std::{borrow::Cow, time::Duration};

/// Returns a number with its noun in the singular or plural, such as `1 object` or `2 objects`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Formats a duration for messages, such as `0.3s`, `12s` or `2m0s`.
pub fn duration(span: Duration) -> String {
    match span.as_secs() {
        0..10 => format!("{:.1}s", span.as_secs_f64()).replace(".0s", "s"),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds => format!("{}m{}s", seconds / 60, seconds % 60),
    }
}

/// Parses a duration of up to a year, such as `90s`, `1m30s` or `0`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    match humantime::parse_duration(text) {
        Ok(span) if span <= YEAR => Ok(span),
        Ok(_) => Err(format!("`{text}` is longer than a year")),
        Err(_) => Err(format!("`{text}` is not a duration such as 90s or 5m")),
    }
}

/// Returns a hint that names the candidate of which `word` is probably a misspelling, if any is close enough.
pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let word = word.to_lowercase();
    let distance = |candidate: &str| strsim::damerau_levenshtein(&word, &candidate.to_lowercase());
    let nearest = candidates.into_iter().min_by_key(|candidate| (distance(candidate), *candidate))?;
    (distance(nearest) <= word.len().div_ceil(3)).then(|| format!("did you mean `{nearest}`?"))
}

/// Escapes text from a file or a cluster, so that it stays on one line and cannot control a terminal or a CI
/// runner.
pub fn printable(text: &str) -> Cow<'_, str> {
    // The two ranges hold line separators, and the characters that change the direction of text.
    let is_control =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    // CI runners take `::name` at the start of a line, and `##[` or `##vso[` anywhere, for a command.
    if !text.contains(is_control) && !text.contains("##") && !text.trim_start().starts_with("::") {
        return text.into();
    }
    let escape = |c: char| match c {
        '\n' | '\t' => " ".to_owned(),
        _ if is_control(c) => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    let escaped: String = text.chars().map(escape).collect();
    let mut escaped = escaped.replace("##[", "## [").replace("##vso[", "## vso[");
    if escaped.trim_start().starts_with("::") {
        escaped = escaped.replacen("::", ": :", 1);
    }
    escaped.into()
}

/// Quotes `text` where needed, so that it stays one word in a command that the user pastes into a shell.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''")).into()
}

/// Returns true if `name` is an RFC 1123 label, which also makes it safe to use in a path.
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && has_form_of_label(name)
}

/// Returns true if `name` is an RFC 1123 subdomain as Kubernetes checks it, which does not limit the length of each label.
pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(has_form_of_label)
}

fn has_form_of_label(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !name.starts_with('-')
        && !name.ends_with('-')
}

/// The hint for a name that [`is_dns_label`] refuses.
pub const DNS_LABEL_RULE: &str =
    "use at most 63 lower-case letters, digits and `-`, starting and ending with a letter or digit";

/// Joins the messages of an error and its sources into one line. One that an outer error has already quoted
/// is left out.
pub fn cause_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = if line.is_empty() { cause } else { format!("{line}: {cause}") };
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_cannot_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\n::error::é\u{202e}"), "a\\u{1b}[2J ::error::é\\u{202e}");
    }

    #[test]
    fn text_cannot_command_a_ci_runner() {
        assert_eq!(
            printable("\n ::stop-commands::a ##[error]b ##vso[c]"),
            "  : :stop-commands::a ## [error]b ## vso[c]"
        );
    }

    #[test]
    fn only_near_words_are_suggested() {
        assert_eq!(did_you_mean("adons", ["pools", "addons"]).unwrap(), "did you mean `addons`?");
        assert_eq!(did_you_mean("helm", ["name", "needs"]), None);
    }

    #[test]
    fn durations_read_and_print() {
        let shown = ["0", "300ms", "12s", "2m"].map(|text| duration(parse_duration(text).unwrap()));
        assert_eq!(shown, ["0s", "0.3s", "12s", "2m0s"]);
        assert!(parse_duration("5").is_err() && parse_duration("9999999999h").is_err());
    }
}
