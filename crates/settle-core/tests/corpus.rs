//! Compares verdicts with the Argo CD project's, over objects that are not part of this repository.

#![cfg(test)]

use std::{env, fs, path::Path};

use serde_json::Value;
use settle_core::{
    GroupKind, Json,
    verdict::{Context, Rules, State, evaluate},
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

    /// Returns 0 or 1 by a hash (FNV-1a) of the API group, so that conventions can be tuned on one half and
    /// tried on the other.
    fn half(&self) -> u32 {
        let group = GroupKind::of(&self.object).group;
        let hash =
            group.bytes().fold(0x811c_9dc5_u32, |hash, b| (hash ^ u32::from(b)).wrapping_mul(0x0100_0193));
        hash >> 31
    }
}

fn samples() -> Vec<Sample> {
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
    labelled.map(read).filter(|sample| sample.object["status"].fields().next().is_some()).collect()
}

/// Prints and returns the percentages of unhealthy objects that pass, and of healthy ones that are held back.
fn measure<'a>(title: &str, samples: impl Iterator<Item = &'a Sample> + Clone, rules: &Rules) -> [f64; 2] {
    [(false, "unhealthy pass"), (true, "healthy are held back")].map(|(is_healthy, what)| {
        let class = samples.clone().filter(|sample| sample.is_healthy() == is_healthy);
        let is_wrong = |sample: &&Sample| {
            evaluate(&sample.object, &Context::default(), rules).state.passes() != is_healthy
        };
        let wrong = class.clone().filter(is_wrong).count();
        let all = class.count();
        let percent = 100.0 * wrong as f64 / all as f64;
        println!("{title}: {wrong} of {all} {what} ({percent:.1}%)");
        percent
    })
}

/// Prints every disagreement, and fails if either percentage of [`measure`] is above its limit.
fn check(title: &str, rules: &Rules, limits: [f64; 2]) {
    let samples = samples();
    for sample in &samples {
        let verdict = evaluate(&sample.object, &Context::default(), rules);
        if verdict.state.passes() != sample.is_healthy() {
            let Sample { path, label, .. } = sample;
            println!(
                "  {title}, half {}: {path} is {label}, and its verdict is {}: {}",
                sample.half(),
                verdict.state,
                verdict.reason
            );
        }
    }
    for half in [0, 1] {
        measure(
            &format!("{title}, half {half}"),
            samples.iter().filter(|sample| sample.half() == half),
            rules,
        );
    }
    let [passed, held_back] = measure(title, samples.iter(), rules);
    assert!(passed <= limits[0] && held_back <= limits[1], "the limits are {limits:?} percent");
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn verdicts_agree_with_the_corpus() {
    check("with the pack", &Rules::default(), [5.0, 8.0]);
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn conventions_alone_come_close() {
    check("without the pack", &Rules::default().without_pack(), [10.0, 15.0]);
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn nothing_healthy_ends_a_run() {
    for sample in samples().iter().filter(|sample| sample.is_healthy()) {
        let verdict = evaluate(&sample.object, &Context::default(), &Rules::default());
        assert_ne!(verdict.state, State::Failed, "{}: {}", sample.path, verdict.reason);
    }
}
