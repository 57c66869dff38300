//! Compares the renders of a chart with each other, with earlier revisions and with the cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    choice::{self, GeneratedText, Origin},
    field::{self, Field},
    names,
    pattern::{Gap, Pattern},
    probe::Kind,
};
use crate::{
    Object, ObjectId,
    chart::documents::is_from_subchart,
    chart::hooks::{is_hook, is_job_or_pod, is_upgrade_hook},
    kinds, pointer,
};

/// For each object with generated values, the JSON pointer of each such field and a digest of its first probe.
pub type Fingerprints = BTreeMap<String, BTreeMap<String, String>>;

/// The objects of two renders that are to be compared. An object has the same position in both.
pub type Pair = [Vec<Object>; 2];

/// Two renders of one chart with the same inputs, and its two probes if it has any.
pub struct Renders {
    real: Pair,
    probes: Option<Pair>,
    /// Whether upgrade hooks are going to run.
    runs_hooks: bool,
}

/// A revision that the live values may come from.
#[derive(Default)]
pub struct EarlierRevision {
    pub objects: Vec<Object>,
    pub fingerprints: Fingerprints,
    pub inputs: EarlierInputs,
    /// Its salted hashes may not be those of its inputs, so only a fingerprint can vouch for one.
    pub may_have_stale_hashes: bool,
    /// One of its objects that the chart looks up has been changed, so its hashes and checksums may be out of date.
    pub is_changed_by_hand: bool,
    /// Helm has made it, and has recorded neither its subcharts nor what it looked up.
    pub is_by_helm: bool,
    /// The chart looks up objects that are not its own.
    pub looks_up_others: bool,
}

/// What is known of the chart and the values that an earlier revision was rendered from.
#[derive(Default)]
pub enum EarlierInputs {
    Same,
    /// They differ, and give these probes.
    Probed(Pair),
    #[default]
    Unknown,
}

/// A render in which the generated values have been settled.
pub struct Settled {
    pub objects: Vec<Object>,
    pub notes: String,
    pub fingerprints: Fingerprints,
    /// Names each field in which a value that the cluster has is replaced.
    pub renewed: Vec<String>,
    /// Names each field whose generated value may not fit the present inputs.
    pub in_doubt: Vec<String>,
}

impl Renders {
    /// If an object's name is generated, it gets back the name that it has among the `known` objects.
    pub fn new(
        [mut first, second]: Pair,
        probes: Option<Pair>,
        known: &[ObjectId],
        runs_hooks: bool,
    ) -> Self {
        let mut second = aligned(second, &first);
        let probes = probes.map(|probes| probes.map(|probe| aligned(probe, &first)));
        names::restore(&mut first, &mut second, known);
        Self { real: [first, second], probes, runs_hooks }
    }

    /// Returns the objects that have generated values, with their positions.
    pub fn affected(&self) -> impl Iterator<Item = (usize, &Object)> {
        self.real[0].iter().enumerate().filter(|(index, _)| !self.generated_pointers(*index).is_empty())
    }

    /// Returns the first render, in which each generated value is replaced by the one in the cluster unless what it is
    /// made from has changed. `live` holds the affected objects that exist, by position, and `earlier` is oldest first.
    pub fn settle(self, live: &BTreeMap<usize, Value>, earlier: &[EarlierRevision], notes: &str) -> Settled {
        let mut objects = self.real[0].clone();
        let mut fingerprints = Fingerprints::new();
        let mut texts: Vec<(usize, String, GeneratedText)> = Vec::new();
        for (index, object) in self.affected() {
            // Deleting a Secret asks for new values. Any other object that is missing gets back those that it had.
            let stored = || earlier.iter().rev().find_map(|revision| body_of(&object.id, &revision.objects));
            let live = live.get(&index).or_else(|| stored().filter(|body| !kinds::is_secret(body)));
            // A hook that runs has values of its own each time, such as the time at which it makes a backup.
            let live = live.filter(|_| !(is_hook(&object.body) && is_job_or_pod(object)));
            for pointer in self.generated_pointers(index) {
                let field = Field { body: &object.body, pointer: &pointer };
                let fingerprint = self.probe_texts(index, &pointer).map(|[first, _]| fingerprint(&first));
                fingerprints
                    .entry(key(&object.id))
                    .or_default()
                    .insert(pointer.clone(), fingerprint.unwrap_or_default());
                if let Some(text) = self.generated_text(index, field, live, earlier) {
                    texts.push((index, pointer, text));
                } else if let Some(kept) = live.and_then(|live| field.value_in(live))
                    && let Some(value) = objects[index].body.pointer_mut(&pointer)
                {
                    // A value that is not text is taken from the cluster as a whole.
                    value.clone_from(kept);
                }
            }
        }

        texts.sort_by_key(|(_, _, text)| (text.rendered[0].len(), text.live.is_none()));
        let (places, texts): (Vec<_>, Vec<_>) =
            texts.into_iter().map(|(index, pointer, text)| ((index, pointer), text)).unzip();
        let (choices, substitutions) = choice::choose(&texts);
        let mut renewed = Vec::new();
        let mut in_doubt = Vec::new();
        for ((index, pointer), choice) in places.into_iter().zip(choices) {
            let Object { id, body, .. } = &mut objects[index];
            let name = format!("{} of {}", pointer::path(&pointer), id.short());
            // A checksum in an annotation follows from the other values, and is not worth a word of its own.
            if choice.is_renewed && !pointer.contains("/annotations/") && !is_hook(body) {
                renewed.push(name.clone());
            }
            if choice.is_in_doubt {
                in_doubt.push(name);
            }
            let encoded = Field { body, pointer: &pointer }.encode(choice.text);
            if let Some(value) = body.pointer_mut(&pointer) {
                *value = encoded;
            }
        }
        Settled { objects, notes: substitutions.apply(notes, 0), fingerprints, renewed, in_doubt }
    }

    /// Returns the fields that differ between the renders. The probes add timestamps and checksums, which may not: the one
    /// changes only so often, and the other may cover a password that the chart has now looked up.
    fn generated_pointers(&self, index: usize) -> BTreeSet<String> {
        let differences =
            |[first, second]: &Pair| field::differences(&first[index].body, &second[index].body);
        let has_no_marker = |pointer: &String| {
            self.real[0][index].body.pointer(pointer).is_some_and(Value::is_string)
                && self
                    .pattern(index, pointer)
                    .is_some_and(|pattern| pattern.gaps.iter().all(|gap| gap.marker.is_none()))
        };
        let in_probes = self.probes.iter().flat_map(differences).filter(has_no_marker);
        differences(&self.real)
            .into_iter()
            .chain(in_probes)
            .filter(|pointer| pointer != "/metadata/name")
            .collect()
    }

    fn pattern(&self, index: usize, pointer: &str) -> Option<Pattern> {
        let [first, second] = self.probe_texts(index, pointer)?;
        Pattern::of(&first, &second)
    }

    fn probe_texts(&self, index: usize, pointer: &str) -> Option<[String; 2]> {
        let [first, second] = self.probes.as_ref()?.each_ref().map(|probe| &probe[index].body);
        Some([
            Field { body: first, pointer }.text_in(first)?,
            Field { body: second, pointer }.text_in(second)?,
        ])
    }

    /// Gathers what is known about a field. Returns `None` if it is not text.
    fn generated_text(
        &self,
        index: usize,
        field: Field<'_>,
        live: Option<&Value>,
        earlier: &[EarlierRevision],
    ) -> Option<GeneratedText> {
        let second = &self.real[1][index].body;
        let rendered = [field.text_in(field.body)?, Field { body: second, ..field }.text_in(second)?];
        let live = live.and_then(|live| field.text_in(live));

        // An upgrade that has failed may or may not have written this field.
        let has_written_it = |revision: &&EarlierRevision| {
            body_of(&self.real[0][index].id, &revision.objects)
                .is_some_and(|body| field.text_in(body) == live)
        };
        let revision = earlier.iter().rev().find(has_written_it).or(earlier.first());
        Some(GeneratedText {
            rendered,
            live,
            pattern: self.pattern(index, field.pointer),
            origin: revision
                .and_then(|revision| self.origin(index, field.pointer, revision))
                .unwrap_or(Origin::Unknown),
            has_unseen_inputs: revision.is_some_and(|revision| {
                revision.is_by_helm && (revision.looks_up_others || is_from_subchart(&self.real[0][index]))
            }),
            is_in_idle_hook: is_hook(field.body) && !(self.runs_hooks && is_upgrade_hook(field.body)),
        })
    }

    /// Works out how a field came about in an earlier revision, if that can be told.
    fn origin(&self, index: usize, pointer: &str, revision: &EarlierRevision) -> Option<Origin> {
        let now = self.probe_texts(index, pointer).map(|[first, _]| first);
        let stored =
            revision.fingerprints.get(&key(&self.real[0][index].id)).and_then(|fields| fields.get(pointer));
        if stored.zip(now.as_ref()).is_some_and(|(stored, now)| *stored == fingerprint(now)) {
            return Some(Origin::Same);
        }
        let is_suspect = |gap: &Gap| match gap.marker.as_ref().map(|marker| marker.kind) {
            Some(Kind::Salted) => revision.may_have_stale_hashes || revision.is_changed_by_hand,
            None => revision.is_changed_by_hand,
            Some(Kind::Random | Kind::Derived | Kind::Certificate) => false,
        };
        if self.pattern(index, pointer).is_some_and(|pattern| pattern.gaps.iter().any(is_suspect)) {
            return None;
        }
        let [first, second] = match &revision.inputs {
            EarlierInputs::Same => return Some(Origin::Same),
            EarlierInputs::Probed(probes) => probes,
            EarlierInputs::Unknown => return None,
        };
        let probe = &self.probes.as_ref()?[0][index];
        let position = first.iter().position(|earlier| earlier.id == probe.id)?;
        let field = Field { body: &probe.body, pointer };
        let then = field.text_in(&first[position].body)?;
        if then == now? {
            return Some(Origin::Same);
        }
        Pattern::of(&then, &field.text_in(&second.get(position)?.body)?).map(Origin::Earlier)
    }
}

/// Returns true if `live` still has the generated values of a stored object.
pub fn are_in_place(object: &Object, fingerprints: &Fingerprints, live: &Value) -> bool {
    let mut pointers = fingerprints.get(&key(&object.id)).into_iter().flat_map(BTreeMap::keys);
    pointers.all(|pointer| {
        let field = Field { body: &object.body, pointer };
        match field.text_in(&object.body) {
            Some(text) => field.text_in(live) == Some(text),
            None => field.value_in(live) == field.value_in(&object.body),
        }
    })
}

/// Returns true if a stored object has any generated value.
pub fn has_any(object: &Object, fingerprints: &Fingerprints) -> bool {
    fingerprints.contains_key(&key(&object.id))
}

/// Returns `objects` in the order of `model`. That is their own if there are as many, since names may be generated.
fn aligned(objects: Vec<Object>, model: &[Object]) -> Vec<Object> {
    if objects.len() == model.len() {
        return objects;
    }
    let counterpart =
        |object: &Object| objects.iter().find(|other| other.id == object.id).unwrap_or(object).clone();
    model.iter().map(counterpart).collect()
}

fn body_of<'a>(id: &ObjectId, objects: &'a [Object]) -> Option<&'a Value> {
    objects.iter().find(|object| object.id == *id).map(|object| &object.body)
}

fn key(id: &ObjectId) -> String {
    format!("{}/{}/{}", id.kind, id.namespace, id.name)
}

fn fingerprint(probe: &str) -> String {
    hex::encode(&Sha256::digest(probe)[..8])
}
