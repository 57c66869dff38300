//! Chooses, for each generated value, between the one that the cluster has and a new one.

use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    pattern::Pattern,
    probe::{Kind, Marker},
};

/// A generated value is looked for elsewhere only if it has this length, since a shorter one could match by chance.
const MIN_SEARCHED_LENGTH: usize = 5;

/// What is known about a text field with generated values.
pub(super) struct GeneratedText {
    /// Its text in the first and in the second render.
    pub(super) rendered: [String; 2],
    pub(super) live: Option<String>,
    /// Its shape, if the probes show it.
    pub(super) pattern: Option<Pattern>,
    pub(super) origin: Origin,
    /// Its origin rests on the assumption that inputs of which there is no record have not changed.
    pub(super) has_unseen_inputs: bool,
    /// Its object is a hook that is not going to be applied.
    pub(super) is_in_idle_hook: bool,
}

/// What is known of how the live text came about.
pub(super) enum Origin {
    /// It was rendered from all that the field is made from now.
    Same,
    /// It was rendered from other inputs, with which the field had this shape.
    Earlier(Pattern),
    Unknown,
}

/// The text that a field is to be applied with.
pub(super) struct Choice {
    pub(super) text: String,
    /// A value that the cluster has is replaced with a new one.
    pub(super) is_renewed: bool,
    /// A value is kept or made although it may not fit the present inputs.
    pub(super) is_in_doubt: bool,
}

/// One generated value within a field.
struct Slot<'a> {
    field: usize,
    rendered: [&'a str; 2],
    marker: Option<&'a Marker>,
    /// The value from the cluster, if it is to be kept.
    kept: Option<String>,
    is_in_doubt: bool,
}

/// The values that are kept, each with what stands in its place in the two renders.
#[derive(Default)]
pub(super) struct Substitutions(Vec<([String; 2], String)>);

impl Substitutions {
    fn add(&mut self, rendered: [&str; 2], kept: &str) {
        if rendered[0] != rendered[1] && rendered.iter().all(|text| text.len() >= MIN_SEARCHED_LENGTH) {
            self.0.push((rendered.map(Into::into), kept.into()));
            self.0.push((rendered.map(|text| BASE64_STANDARD.encode(text)), BASE64_STANDARD.encode(kept)));
        }
    }

    fn get(&self, rendered: [&str; 2]) -> Option<String> {
        self.0.iter().find(|(known, _)| *known == rendered).map(|(_, kept)| kept.clone())
    }

    /// Puts the kept values into a text from the first (0) or the second (1) render.
    pub(super) fn apply(&self, text: &str, render: usize) -> String {
        self.0.iter().rev().fold(text.into(), |text, (rendered, kept)| text.replace(&rendered[render], kept))
    }
}

/// Returns a choice for each field. Shorter fields must come first, so that a password is settled before the URL that
/// contains it.
pub(super) fn choose(fields: &[GeneratedText]) -> (Vec<Choice>, Substitutions) {
    let slots_by_field: Vec<Option<Vec<Slot<'_>>>> =
        fields.iter().enumerate().map(|(index, field)| slots_of(index, field)).collect();
    let has_slots: Vec<bool> = slots_by_field.iter().map(Option::is_some).collect();
    let mut slots: Vec<Slot<'_>> = slots_by_field.into_iter().flatten().flatten().collect();

    // A value that stands in several places must be the same in all, including those that the cluster does not have yet.
    let shared = substitutions_of(&slots);
    for slot in &mut slots {
        slot.kept = shared.get(slot.rendered).or(slot.kept.take());
    }
    renew_what_belongs_together(&mut slots, fields);

    let mut substitutions = substitutions_of(&slots);
    // Without markers there is no telling which certificates belong together, so if one must be new, all must.
    let is_pem = |field: &GeneratedText| field.rendered[0].contains("-----BEGIN");
    let has_source = |field: &GeneratedText| {
        fields.iter().any(|other| other.live.is_some() && field.rendered[0].contains(&other.rendered[0]))
    };
    let needs_new_certificates = (fields.iter().zip(&has_slots)).any(|(field, has_slots)| {
        !has_slots && is_pem(field) && !field.is_in_idle_hook && !has_source(field)
    });

    let mut choices = Vec::new();
    for (index, field) in fields.iter().enumerate() {
        choices.push(match &field.pattern {
            Some(pattern) if has_slots[index] => {
                let own = || slots.iter().filter(|slot| slot.field == index);
                Choice {
                    text: pattern.fill(own().map(|slot| slot.kept.as_deref().unwrap_or(slot.rendered[0]))),
                    is_renewed: field.live.is_some()
                        && own().any(|slot| slot.kept.is_none() && slot.rendered[0] != slot.rendered[1]),
                    is_in_doubt: own().any(|slot| slot.is_in_doubt),
                }
            }
            _ => choose_whole(field, !(needs_new_certificates && is_pem(field)), &mut substitutions),
        });
    }
    (choices, substitutions)
}

/// Splits a field into its generated values. Returns `None` if any of its texts does not have the expected shape.
fn slots_of(index: usize, field: &GeneratedText) -> Option<Vec<Slot<'_>>> {
    let pattern = field.pattern.as_ref().filter(|pattern| !pattern.gaps.is_empty())?;
    let first = pattern.values(&field.rendered[0])?;
    let second = pattern.values(&field.rendered[1])?;
    let live: Vec<Option<&str>> = match (&field.live, &field.origin) {
        (None, _) => vec![None; pattern.gaps.len()],
        (Some(live), Origin::Same | Origin::Unknown) => pattern.values(live)?.into_iter().map(Some).collect(),
        (Some(live), Origin::Earlier(earlier)) => {
            let counterparts = pattern.counterparts_in(earlier);
            let values =
                if counterparts.iter().any(Option::is_some) { earlier.values(live)? } else { Vec::new() };
            counterparts.into_iter().map(|position| Some(values[position?])).collect()
        }
    };

    let mut slots = Vec::new();
    for (position, gap) in pattern.gaps.iter().enumerate() {
        let marker = gap.marker.as_ref();
        let (may_keep, is_in_doubt) = match (&field.origin, marker.map(|marker| marker.kind)) {
            (Origin::Same | Origin::Earlier(_), Some(Kind::Salted | Kind::Certificate)) => {
                (true, field.has_unseen_inputs && live[position].is_some())
            }
            (Origin::Same | Origin::Earlier(_), _) | (Origin::Unknown, Some(Kind::Random)) => (true, false),
            // It is the same in both renders, so it is a checksum or the date.
            (Origin::Unknown, None) if first[position] == second[position] => (false, false),
            // A new one of these is right whether or not its inputs have changed.
            (Origin::Unknown, Some(Kind::Salted | Kind::Certificate)) => (false, false),
            (Origin::Unknown, Some(Kind::Derived) | None) => (true, field.live.is_some()),
        };
        let kept = live[position].filter(|_| may_keep).map(Into::into);
        slots.push(Slot {
            field: index,
            rendered: [first[position], second[position]],
            marker,
            kept,
            is_in_doubt,
        });
    }
    Some(slots)
}

fn substitutions_of(slots: &[Slot<'_>]) -> Substitutions {
    let mut substitutions = Substitutions::default();
    for slot in slots {
        if let Some(kept) = &slot.kept {
            substitutions.add(slot.rendered, kept);
        }
    }
    substitutions
}

/// A certificate fits only the authority of the same render, and a hash only the password that it was made from.
fn renew_what_belongs_together(slots: &mut [Slot<'_>], fields: &[GeneratedText]) {
    let families = |kind: Kind, is_kept: bool| -> HashSet<String> {
        let chosen =
            slots.iter().filter(|slot| slot.kept.is_some() == is_kept && !fields[slot.field].is_in_idle_hook);
        let markers = chosen.filter_map(|slot| slot.marker).filter(|marker| marker.kind == kind);
        markers.map(|marker| marker.family.clone()).collect()
    };
    let new_certificates = families(Kind::Certificate, false);
    let new_passwords = families(Kind::Random, false);
    let kept_passwords = families(Kind::Random, true);
    for slot in slots {
        match slot.marker {
            Some(Marker { kind: Kind::Certificate, family }) if new_certificates.contains(family) => {
                slot.kept = None
            }
            // Passwords of the same length have the same family, so the hash may be of one that is kept or of a new one.
            Some(Marker { kind: Kind::Derived, family }) if kept_passwords.contains(family) => {
                slot.is_in_doubt |= slot.kept.is_none() || new_passwords.contains(family);
            }
            Some(Marker { kind: Kind::Derived, family }) if new_passwords.contains(family) => {
                slot.kept = None
            }
            _ => {}
        }
    }
}

/// Chooses the text of a field that cannot be split into its generated values. If those are not all known from other
/// fields, it keeps the live text, or at least the live lines that are generated.
fn choose_whole(field: &GeneratedText, may_keep: bool, substitutions: &mut Substitutions) -> Choice {
    let [first, second] = [0, 1].map(|render| substitutions.apply(&field.rendered[render], render));
    let is_explained = first == second;
    match &field.live {
        Some(live) if may_keep && !is_explained => {
            let text = merge_lines(&first, &second, live).unwrap_or_else(|| live.clone());
            substitutions.add(field.rendered.each_ref().map(String::as_str), &text);
            Choice { text, is_renewed: false, is_in_doubt: !matches!(field.origin, Origin::Same) }
        }
        live => Choice { text: first, is_renewed: live.is_some() && !is_explained, is_in_doubt: false },
    }
}

/// Merges a config file line by line, so that its ordinary settings can still change. A line that both renders agree on
/// stays, and a generated one is replaced by the live line with the same key. Returns `None` if the lines cannot be matched
/// up.
fn merge_lines(first: &str, second: &str, live: &str) -> Option<String> {
    if first.split('\n').count() != second.split('\n').count() {
        return None;
    }
    let mut merged = Vec::new();
    for (line, other) in first.split('\n').zip(second.split('\n')) {
        if line == other {
            merged.push(line);
            continue;
        }
        let common_prefix = line.char_indices().zip(other.chars()).take_while(|((_, a), b)| a == b);
        let ((separator, _), _) = common_prefix.filter(|(_, c)| matches!(c, ':' | '=')).last()?;
        let key = &line[..=separator];
        let candidates: Vec<&str> = live.split('\n').filter(|line| line.starts_with(key)).collect();
        let [only] = candidates[..] else { return None };
        merged.push(only);
    }
    Some(merged.join("\n"))
}
