//! Rewrites a chart's templates into a *probe*, in which each function that generates a value returns a marker instead.
//!
//! A marker depends only on the function, its arguments and a seed. So two probes with different seeds show where the
//! generated values stand, and two probes with the same seed show whether what a value is made from has changed. Probes
//! are only ever compared, and never applied.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use regex::Regex;

use super::field;
use crate::Object;

/// The file, within a chart, that defines the templates which a probe calls.
pub const HELPERS_FILE: &str = "templates/_settle_probe.tpl";

/// Each template takes a list of the function's name and its arguments. A marker is 12 hex digits for its family, 12 more
/// for the value itself, and then `zq` and a letter for its [`Kind`].
const HELPERS: &str = r#"
{{- define "settle.hash" }}{{ list "@SEED" . | toJson | sha256sum | trunc 12 }}{{ end }}
{{- define "settle.now" }}@TIME{{ end }}
{{- define "settle.random" }}{{ include "settle.hash" . | repeat 2 }}zqr{{ end }}
{{- define "settle.number" }}{{ add (index . 1) @SEED }}{{ end }}
{{- define "settle.salted" }}
  {{- with toJson . | regexFind "[0-9a-f]{24}zq[rc]" }}{{ trunc 12 . }}{{ include "settle.hash" $ }}zqd
  {{- else }}{{ include "settle.hash" . | repeat 2 }}zqs{{ end }}
{{- end }}
{{- define "settle.htpasswd" }}{{ index . 1 }}:{{ list "bcrypt" (index . 2) | include "settle.salted" }}{{ end }}
{{- define "settle.certificate" }}
  {{- $family := toJson . | regexFind "[0-9a-f]{24}zqc" | default (include "settle.hash" .) | trunc 12 }}
  {{- $cert := print $family (list "cert" . | include "settle.hash") "zqc" }}
  {{- dict "Cert" $cert "Key" (print $family (list "key" . | include "settle.hash") "zqc") | toJson }}
{{- end }}
"#;

/// Returns the text of [`HELPERS_FILE`] for each of the two seeds. Their times differ in every part.
pub fn helpers() -> [String; 2] {
    [("0", "2011-10-21T10:11:21"), ("1", "2022-12-13T22:32:42")]
        .map(|(seed, time)| HELPERS.replace("@SEED", seed).replace("@TIME", time))
}

/// Blanks out the fields in which the first probe differs from a `control` with the same seed. Those have a source of chance
/// that [`rewrite`] has not found, such as a file that the chart passes to `tpl`, so the probes say nothing about them.
pub fn without_noise(mut probes: [Vec<Object>; 2], control: &[Object]) -> [Vec<Object>; 2] {
    for (index, control) in control.iter().enumerate() {
        let Some(first) = probes[0].get(index) else { break };
        for pointer in field::differences(&first.body, &control.body) {
            for value in
                probes.iter_mut().filter_map(|probe| probe.get_mut(index)?.body.pointer_mut(&pointer))
            {
                value.take();
            }
        }
    }
    probes
}

/// Says how a generated value comes about.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// It is made from nothing, like a password. Once it is lost, it cannot be made again.
    Random,
    /// It is a salted hash of ordinary input, and so is as good as any other hash of that input.
    Salted,
    /// It is a salted hash of a random value, whose family it has.
    Derived,
    /// It is a certificate or its key. Its family is that of the authority that has signed it.
    Certificate,
}

/// What can be read from a marker.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Marker {
    pub(super) kind: Kind,
    pub(super) family: String,
}

impl Marker {
    /// Finds a marker in a word of a probe, even under base64. There is none to find in a checksum, for example.
    pub(super) fn within(word: &str) -> Option<Self> {
        static MARKER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("([0-9a-f]{12})[0-9a-f]{12}zq([rsdc])").expect("it is valid"));
        let lower_case = word.to_lowercase();
        let Some(found) = MARKER.captures(&lower_case) else {
            let decoded = String::from_utf8(BASE64_STANDARD.decode(word).ok()?).ok()?;
            return Self::within(Some(decoded.as_str()).filter(|decoded| !decoded.is_empty())?);
        };
        let kind = match &found[2] {
            "r" => Kind::Random,
            "s" => Kind::Salted,
            "d" => Kind::Derived,
            _ => Kind::Certificate,
        };
        Some(Self { kind, family: found[1].into() })
    }
}

/// Returns the text that replaces a function's name, and the text that goes after its arguments. Both use backquotes,
/// because the call may stand within a quoted string of a values file.
fn replacement(function: &str) -> Option<(String, &'static str)> {
    let after = match function {
        "now" => return Some(("(include `settle.now` 0 | toDate `2006-01-02T15:04:05`)".into(), "")),
        "uuidv4" => return Some(("(list `uuidv4` | include `settle.random`)".into(), "")),
        "randAlpha" | "randAlphaNum" | "randAscii" | "randBytes" | "randNumeric" | "genPrivateKey"
        | "shuffle" => " | include `settle.random`",
        "randInt" => " | include `settle.number` | atoi",
        "bcrypt" | "encryptAES" => " | include `settle.salted`",
        "htpasswd" => " | include `settle.htpasswd`",
        _ => match function.trim_end_matches("WithKey") {
            "genCA" | "genSelfSignedCert" | "genSignedCert" => " | include `settle.certificate` | fromJson",
            _ => return None,
        },
    };
    Some((format!("list `{function}`"), after))
}

/// Returns a Go template with every call to a generating function replaced.
pub fn rewrite(template: &str) -> String {
    let mut rewritten = String::new();
    let mut rest = template;
    while let Some((text, action)) = rest.split_once("{{") {
        rewritten.extend([text, "{{"]);
        rest = rewrite_action(action, &mut rewritten);
    }
    rewritten + rest
}

/// Appends one action to `rewritten`, up to and including its closing braces. Returns the text after it.
fn rewrite_action<'a>(action: &'a str, rewritten: &mut String) -> &'a str {
    // The tokens that matter: a comment, a literal of any of three sorts, a name, and what ends a command.
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)/\*.*?\*/|"(?:[^"\\]|\\.)*"|`[^`]*`|'(?:[^'\\]|\\.)*'|[.$\w]+|[()|]|(?:\s-)?\}\}"#)
            .expect("it is valid")
    });
    // For each open parenthesis, and for the action itself, this holds what goes at the end of its present command.
    let mut endings: Vec<&str> = vec![""];
    let mut copied = 0;
    for token in TOKEN.find_iter(action) {
        let text = token.as_str();
        rewritten.push_str(&action[copied..token.start()]);
        copied = token.end();
        let is_last = text.trim_start().trim_start_matches('-') == "}}";
        if is_last || matches!(text, ")" | "|") {
            rewritten.push_str(endings.pop().unwrap_or_default());
        }
        if matches!(text, "(" | "|") {
            endings.push("");
        }
        // A field may follow a function that takes no arguments, as in `now.Unix`.
        let (function, field) = text.split_at(text.find('.').unwrap_or(text.len()));
        match (replacement(function), endings.last_mut()) {
            (Some((name, after)), Some(ending)) => {
                rewritten.extend([&name, field]);
                if !after.is_empty() {
                    *ending = after;
                }
            }
            _ => rewritten.push_str(text),
        }
        if is_last {
            break;
        }
    }
    &action[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_replaced_wherever_it_stands_in_a_pipeline() {
        assert_eq!(
            rewrite("a: {{ .Values.a | default (randAlpha 8) | bcrypt -}}, {{ date \"2006\" now }}"),
            "a: {{ .Values.a | default (list `randAlpha` 8 | include `settle.random`) | list `bcrypt` | \
             include `settle.salted` -}}, {{ date \"2006\" (include `settle.now` 0 | toDate `2006-01-02T15:04:05`) }}"
        );
    }

    #[test]
    fn text_comments_strings_fields_and_variables_are_left_alone() {
        let template = r#"now {{/* it's now }} */}} {{ print "bcrypt \" }} now" `uuidv4` .now $now $.Values.genCA }} {{ ("#;
        assert_eq!(rewrite(template), template);
    }
}
