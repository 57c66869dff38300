//! Compares verdicts with the Argo CD project's, over objects that are not part of this repository.
//!
//! The API groups are split in two halves. Rules are tuned on the first, whose misses are printed. The second is
//! held out: only its totals are printed, so that it stays a fair guide to kinds that Settle has never seen.

#![cfg(test)]

use std::{env, fs, path::Path};

use serde_json::Value;
use settle_core::{
    GroupKind, Json, kinds,
    verdict::{Context, Rules, State, Verdict, evaluate},
    yaml,
};

/// One of Argo CD's fixtures, with the health that Argo CD gives it as its `label`.
struct Sample {
    path: String,
    object: Value,
    label: String,
}

impl Sample {
    fn is_healthy(&self) -> bool {
        self.label == "Healthy"
    }

    /// Returns true for half of the API groups, chosen by a hash (FNV-1a) of their names.
    fn is_held_out(&self) -> bool {
        let group = GroupKind::of(&self.object).group;
        let hash =
            group.bytes().fold(0x811c_9dc5_u32, |hash, b| (hash ^ u32::from(b)).wrapping_mul(0x0100_0193));
        hash >> 31 == 1
    }

    fn has_status(&self) -> bool {
        self.object["status"].fields().next().is_some()
    }

    fn is_custom(&self) -> bool {
        !kinds::is_built_in(&GroupKind::of(&self.object))
    }

    fn verdict(&self, rules: &Rules) -> Verdict {
        evaluate(&self.object, &Context::default(), rules)
    }

    fn is_missed(&self, rules: &Rules) -> bool {
        self.verdict(rules).state.passes() != self.is_healthy()
    }
}

/// Returns the fixtures that `is_wanted` accepts, among those labelled Healthy, Progressing or Degraded.
fn samples(is_wanted: impl Fn(&Sample) -> bool) -> Vec<Sample> {
    let root = env::var_os("SETTLE_TEST_DATA").expect("SETTLE_TEST_DATA must name the third-party data");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(root).join("corpus/status");
    let index = fs::read_to_string(folder.join("expected.tsv")).expect("the corpus has an index");
    let read = |(path, label): (&str, &str)| {
        let bytes = fs::read(folder.join(path)).expect(path);
        let object = yaml::parse(path, &bytes, 0).expect(path).remove(0).value;
        Sample { path: path.into(), object, label: label.into() }
    };
    let rows = index.lines().filter_map(|line| line.split_once('\t'));
    let labelled = rows.filter(|(_, label)| ["Healthy", "Progressing", "Degraded"].contains(label));
    labelled.map(read).filter(is_wanted).collect()
}

/// Prints and returns the percentages of unhealthy objects that pass, and of healthy ones that are held back.
fn measure(title: &str, samples: &[Sample], rules: &Rules) -> [f64; 2] {
    [(false, "unhealthy pass"), (true, "healthy are held back")].map(|(is_healthy, what)| {
        let class = samples.iter().filter(|sample| sample.is_healthy() == is_healthy);
        let missed: Vec<_> = class.clone().filter(|sample| sample.is_missed(rules)).collect();
        let (wrong, all) = (missed.len(), class.count());
        let bare = missed.iter().filter(|sample| !sample.has_status()).count();
        let percent = 100.0 * wrong as f64 / all as f64;
        println!("{title}: {wrong} of {all} {what} ({percent:.1}%), {bare} of them without a status");
        percent
    })
}

#[track_caller]
fn assert_within(percentages: [f64; 2], limits: [f64; 2]) {
    let is_within = percentages[0] <= limits[0] && percentages[1] <= limits[1];
    assert!(is_within, "{percentages:.1?} percent are wrong, and the limits are {limits:?}");
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn conventions_fit_the_tuning_half() {
    let rules = Rules::default().without_pack();
    let samples = samples(|sample| !sample.is_held_out());
    for sample in samples.iter().filter(|sample| sample.is_missed(&rules)) {
        let Verdict { state, reason, .. } = sample.verdict(&rules);
        println!("  {} is {}, and its verdict is {state}: {reason}", sample.path, sample.label);
    }
    assert_within(measure("tuning half, conventions alone", &samples, &rules), [8.0, 8.0]);
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn conventions_carry_over_to_the_held_out_half() {
    let rules = Rules::default().without_pack();
    measure("held-out half, conventions alone", &samples(Sample::is_held_out), &rules);
    // Kubernetes' own kinds never reach the conventions, so the limits leave them out.
    let custom = samples(|sample| sample.is_held_out() && sample.is_custom());
    assert_within(measure("held-out half, custom resources only", &custom, &rules), [8.0, 8.0]);
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn verdicts_with_the_pack_agree_with_the_corpus() {
    assert_within(measure("both halves, with the pack", &samples(|_| true), &Rules::default()), [5.0, 8.0]);
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn nothing_healthy_ends_a_run() {
    for sample in samples(Sample::is_healthy) {
        let verdict = sample.verdict(&Rules::default());
        assert_ne!(verdict.state, State::Failed, "{}: {}", sample.path, verdict.reason);
    }
}
