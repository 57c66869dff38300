//! Files are read as kubectl reads them, and no file does harm.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;
use settle_core::{
    cluster_file::{ClusterFile, OuterVariables},
    event::Reporter,
    manifest,
    plan::{Addon, Plan},
    yaml::Budget,
};
use settle_testbed::{Cluster, Outcome, Sandbox, corpus, manifests::*, rounds, tools};

use crate::SETTLE;

const ODDITIES: &str = include_str!("oddities.yaml");

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.retain(|file| {
        file.extension()
            .is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension == *known))
    });
    files.sort();
    files
}

/// Removing an annotation that is not there makes kubectl print what it read, with its annotations tidied.
fn comparable(mut object: Value) -> Value {
    if object["metadata"]["annotations"].is_null() {
        object["metadata"]["annotations"] = serde_json::json!({});
    }
    object
}

/// Returns how many files kubectl refuses.
fn assert_same_as_kubectl(sandbox: &Sandbox, files: &[PathBuf]) -> usize {
    let mut command = sandbox.kubectl_command("annotate --local absent- -o json --show-managed-fields");
    let outcome = Outcome::of(command.args(files.iter().flat_map(|file| [Path::new("-f"), file])));
    if outcome.code != Some(0) {
        let (first, second) = files.split_at(files.len() / 2);
        return if first.is_empty() {
            1
        } else {
            assert_same_as_kubectl(sandbox, first) + assert_same_as_kubectl(sandbox, second)
        };
    }
    let mut theirs =
        serde_json::Deserializer::from_str(&outcome.stdout).into_iter::<Value>().map(Result::unwrap);
    for file in files {
        for ours in manifest::Reader::new(&Budget::default(), &Reporter::silent())
            .read(&file.display().to_string(), &fs::read(file).unwrap())
            .unwrap()
        {
            assert_eq!(comparable(ours.body), comparable(theirs.next().unwrap()), "{}", ours.location);
        }
    }
    assert!(theirs.next().is_none());
    0
}

#[test]
fn oddities_decode_as_in_kubectl() {
    let sandbox = Sandbox::new(SETTLE);
    let stream = r#"{"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "n": [1.0, 1e2, "\ud83d\ude00\/"]} {"apiVersion": "v1", "kind": "B", "metadata": {"name": "b"}}"#;
    assert_eq!(
        assert_same_as_kubectl(
            &sandbox,
            &[sandbox.write("odd.yaml", ODDITIES), sandbox.write("stream.json", stream)]
        ),
        0
    );
}

#[test]
fn joined_files_and_careless_endings_decode_as_in_kubectl() {
    let sandbox = Sandbox::new(SETTLE);
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
    let texts = [
        format!("\u{feff}{head}---\n\u{feff}{head}"),
        format!("{head}---# second\n{head}"),
        format!("{head}data:\n  a: \"é\"# one\n  b: 'v'#two\n  c: v#not a comment\nlist: [-]# three\n"),
        format!("{head}data:\n  a: |\n    no line break"),
        format!("{head}data:\r\n  a: >\r\n    no line\r\n    break"),
        format!("{head}data:\n  a: |+\n    kept\n\n    too"),
        format!("{head}data:\n  a: |-\n    stripped"),
    ];
    let files: Vec<_> =
        texts.iter().enumerate().map(|(index, text)| sandbox.write(&format!("{index}.yaml"), text)).collect();
    assert_eq!(assert_same_as_kubectl(&sandbox, &files), 0);
}

#[test]
fn an_object_that_was_applied_without_its_last_line_break_keeps_its_value_until_it_is_edited() {
    let cluster = Cluster::shared(SETTLE, "last-line");
    let write = |block: &str| {
        cluster.write(
            "in.yaml",
            format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c}}\ndata:\n  key: {block}"),
        )
    };
    // This is what the first release made of the second form.
    write("|-\n    text");
    cluster.settle("apply -f in.yaml --name set").exits(0);
    write("|\n    text");
    cluster.settle("plan -f in.yaml --name set --exit-code").exits(0);
    cluster.settle("apply -f in.yaml --name set").exits(0);
    assert_eq!(cluster.get("configmap c")["data"]["key"], "text");
    write("|\n    edited");
    cluster.settle("apply -f in.yaml --name set").exits(0);
    assert_eq!(cluster.get("configmap c")["data"]["key"], "edited\n");
}

#[test]
fn every_digit_of_a_number_reaches_the_cluster_from_json_and_from_a_saved_plan() {
    const NUMBERS: &str = "[0.21659939713061338,1.602176634e-19,1e-30,1.1e+30]";
    let cluster = Cluster::shared(SETTLE, "digits");
    cluster.put(&widget_crd("digits.test", "Namespaced", ""));
    cluster.kubectl("wait --for condition=Established crd/widgets.digits.test");
    for name in ["oracle", "applied", "planned"] {
        let start = r#""apiVersion": "digits.test/v1", "kind": "Widget""#;
        let text =
            format!(r#"{{{start}, "metadata": {{"name": "{name}"}}, "spec": {{"numbers": {NUMBERS}}}}}"#);
        cluster.write(&format!("{name}.json"), text);
    }
    cluster.kubectl("create -f oracle.json");
    cluster.settle("apply -f applied.json").exits(0);
    cluster.settle("plan -f planned.json --name planned --out saved.plan").exits(0);
    cluster.settle("apply --plan saved.plan").exits(0);
    for name in ["oracle", "applied", "planned"] {
        assert_eq!(
            cluster.kubectl(&format!("get widgets.digits.test {name} -o jsonpath={{.spec.numbers}}")),
            NUMBERS
        );
    }
}

#[test]
fn input_past_the_limits_of_an_object_or_a_run_is_refused_within_a_gigabyte() {
    let sandbox = Sandbox::new(SETTLE);
    let object = |name: &str, rows: usize| {
        let rows = r#"{"a":1},"#.repeat(rows);
        format!(
            r#"{{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {{"name": "{name}"}}, "rows": [{rows}1]}}"#
        )
    };
    sandbox.write("one.json", object("one", 500_000));
    sandbox.write("one.yaml", format!("# YAML\n{}", object("one", 500_000)));
    for index in 0..4 {
        sandbox.write(
            &format!("many/{index}.yaml"),
            format!("# YAML\n{}", object(&format!("n{index}"), 300_000)),
        );
        fs::create_dir_all(sandbox.path("long")).unwrap();
        fs::File::create(sandbox.path(&format!("long/{index}.yaml"))).unwrap().set_len(60 << 20).unwrap();
    }
    for (file, cause) in [
        ("one.json", "one.json:1: this object is larger than 3 MiB"),
        ("one.yaml", "one.yaml:2: this object is larger than 3 MiB"),
        ("many", "more than 640 MiB of memory"),
        ("long", "with long/2.yaml, the input is larger than 128 MiB"),
    ] {
        let capped = format!("ulimit -d 1000000; exec \"$0\" plan --offline -f {file}");
        Outcome::of(sandbox.program(Path::new("sh"), "-c").args([&capped, SETTLE])).exits(2).says(cause);
    }

    // The items of a list count one by one.
    let item = |index| {
        config_map(&format!("n{index}"), &format!("a: {}", "x".repeat(1 << 20))).replace("---\n", "- ")
    };
    sandbox.write(
        "list.yaml",
        format!("apiVersion: v1\nkind: List\nitems:\n{}", (0..4).map(item).collect::<String>()),
    );
    sandbox.settle("plan --offline -f list.yaml").exits(0);
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn the_corpus_decodes_as_in_kubectl() {
    let folder = corpus("");
    let sandbox = Sandbox::new(SETTLE);
    assert_eq!(assert_same_as_kubectl(&sandbox, &files_in(&folder.join("addons"))), 0);
    let objects = files_in(&folder.join("status"));
    let refused: usize = objects.chunks(64).map(|files| assert_same_as_kubectl(&sandbox, files)).sum();
    assert!(refused < objects.len() / 50, "kubectl refuses {refused} of {}", objects.len());
}

#[test]
fn how_a_file_was_saved_makes_no_difference() {
    let sandbox = Sandbox::new(SETTLE);
    let manifest =
        "# Grüße\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c\ndata:\n  a: 日本語 😀\n  b: \"q\"\n";
    let file = "# Grüße\napiVersion: kubesettle.dev/v1alpha1\nkind: Cluster\nmetadata:\n  name: c\nspec:\n  addons:\n  - name: a\n    manifests: [größe.yaml]\n";
    let encodings: [fn(&str) -> Vec<u8>; 6] = [
        |text| text.into(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "  \n").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    let plans = encodings.map(|encode| {
        sandbox.write("größe.yaml", encode(manifest));
        sandbox.write("settle.yaml", encode(file));
        sandbox.settle("plan -f settle.yaml").exits(0).says("日本語 😀").stdout
    });
    assert!(plans.iter().all(|plan| *plan == plans[0]));

    sandbox.write("tab.yaml", manifest.replace("  name", "\tname"));
    sandbox.settle("plan --offline -f tab.yaml").exits(2).says("tab.yaml:5: ").says("tab");
    sandbox.write("settle.yaml", file.replace("manifests", "manifest"));
    sandbox
        .settle("plan -f settle.yaml")
        .exits(2)
        .says("settle.yaml:9: unknown field `manifest`")
        .says("did you mean `manifests`?");
}

#[test]
fn hostile_files_are_refused_within_half_a_gigabyte() {
    let sandbox = Sandbox::new(SETTLE);
    let bomb: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    sandbox.write("bomb.yaml", format!("a0: &a0 [x]\n{bomb}"));
    sandbox.write("flow.yaml", "[".repeat(100_000));
    sandbox.write("block.yaml", "- ".repeat(100_000));
    sandbox.write("deep.json", "{\"a\":".repeat(100_000));
    fs::File::create(sandbox.path("huge.yaml")).unwrap().set_len(1 << 30).unwrap();
    for (file, cause) in [
        ("bomb.yaml", "aliases expand"),
        ("flow.yaml", "deep"),
        ("block.yaml", "deep"),
        ("deep.json", "deep"),
        ("huge.yaml", "larger than 64 MiB"),
        ("- <huge.yaml", "larger than 64 MiB"),
    ] {
        let capped = format!("ulimit -d 524288; exec \"$0\" plan --offline -f {file}");
        Outcome::of(sandbox.program(Path::new("sh"), "-c").args([&capped, SETTLE])).exits(2).says(cause);
    }
}

#[test]
fn no_mutation_of_valid_input_panics() {
    let example = |name: &str| fs::read(tools::workspace().join("examples/quickstart").join(name)).unwrap();
    let hooks = webhook("Mutating", "w", "n", "{service: {name: s, namespace: n}}", "pods", "")
        + &account("a", "n", "[]")
        + &job("j", "", "", "");
    let seeds = [
        example("settle.yaml"),
        example("addons/shop.yaml"),
        example("addons/catalog.yaml"),
        ODDITIES.into(),
        hooks.into(),
    ];
    let splices = [
        "[",
        "{",
        "]",
        "}",
        ": ",
        "- ",
        "&a ",
        "*a",
        "<<: ",
        "!!binary ",
        "null",
        "[]",
        "{}",
        "7",
        "\n---\n",
        "${",
        "\u{feff}",
        "|\n",
        "é",
    ];
    let (mut random, mut planned) = (fastrand::Rng::with_seed(6), 0);
    for _ in 0..rounds(3000) {
        let mut bytes = random.choice(&seeds).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..bytes.len());
            let end = (start + random.usize(..12)).min(bytes.len() - 1);
            drop(
                bytes.splice(
                    start..end,
                    random
                        .choice(splices)
                        .filter(|_| random.bool())
                        .map_or_else(|| vec![random.u8(..)], Vec::from),
                ),
            );
        }
        let _may_be_refused = ClusterFile::parse("f", &bytes, OuterVariables::NONE, None);
        if let Ok(objects) = manifest::decode("f", &bytes, &Reporter::silent()) {
            let addon = Addon { namespace: "n".into(), objects, ..Addon::default() };
            planned += usize::from(Plan::new(vec![addon], |_| None, &[], &Reporter::silent()).is_ok());
        }
    }
    assert!(planned > 0);
}
