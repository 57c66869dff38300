//! Manifests and values files that are encrypted with SOPS. What `sops decrypt` prints decides what they mean.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use settle_testbed::{Cluster, Outcome, manifests::*, tools};

use crate::SETTLE;

/// Where `sops` looks for age keys, from the home folder.
const KEYS: &str = ".config/sops/age/keys.txt";

/// Makes a key for each of these names, and gives the user all of them.
fn give_keys(cluster: &Cluster, names: &[&str]) {
    cluster.use_programs(&tools::AGE);
    cluster.use_programs(&tools::SOPS);
    for name in names {
        cluster
            .shell(&format!("mkdir -p $(dirname {KEYS}); age-keygen -o {name}.key; cat {name}.key >>{KEYS}"));
    }
}

/// Writes `file`, encrypted for the key `key`. The plain text is never on the disk.
fn encrypt(cluster: &Cluster, file: &str, key: &str, flags: &str, text: &str) {
    let script = format!(
        r#"mkdir -p $(dirname {file}); printf %s "$TEXT" | sops encrypt --age $(age-keygen -y {key}.key) {flags} --filename-override {file} /dev/stdin >{file}"#
    );
    Outcome::of(cluster.program("sh".as_ref(), "-ec").arg(script).env("TEXT", text)).exits(0);
}

const ONLY_DATA: &str = "--encrypted-regex '^(data|stringData)$'";

fn secret_value(cluster: &Cluster, name: &str, key: &str) -> String {
    let encoded = cluster.get(&format!("secret {name}"))["data"][key].take();
    String::from_utf8(BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
}

#[test]
fn an_encrypted_manifest_means_what_sops_says() {
    let cluster = Cluster::shared(SETTLE, "sops-meaning");
    give_keys(&cluster, &["own"]);
    let whole = "# a comment\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: whole}\ndata: {on-off: 'yes', zip: '0123', text: \"a\\nb\\n\", none: ''}\n\
                 ---\napiVersion: v1\nkind: Service\nmetadata: {name: whole}\nspec:\n  ports:\n    # a comment in a list\n    - {name: a, port: 81}\n    - {name: b, port: 82}\n";
    encrypt(&cluster, "in/whole.yaml", "own", "", whole);
    encrypt(&cluster, "in/data.yaml", "own", ONLY_DATA, &secret("data", "password: 'p$${X}${Y}é'"));
    let json = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "json"}, "data": {"key": "c2VjcmV0"}});
    encrypt(&cluster, "in/json.json", "own", ONLY_DATA, &json.to_string());
    cluster.shell("sed -i 's/$/\\r/' in/data.yaml; echo 'creation_rules: []' >in/.sops.yaml; rm bin/sops");

    // Without a `sops` of the user's own, the pinned one is used.
    cluster.addons("sops-meaning", "{name: a, namespace: sops-meaning, substitute: true, manifests: [in]}");
    cluster.settle("up -f sops-meaning.yaml").exits(0);
    cluster.use_programs(&tools::SOPS);
    cluster.shell("for file in in/*; do sops decrypt $file >plain-$(basename $file); done");
    let state = || {
        let objects = cluster.get("configmap/whole service/whole secret/data secret/json");
        let items = objects["items"].as_array().unwrap().iter();
        items.map(|item| json!([item["data"], item["spec"]["ports"]])).collect::<Vec<Value>>()
    };
    let ours = state();
    cluster.settle("down -f sops-meaning.yaml --yes").exits(0);
    cluster.kubectl("create -f plain-whole.yaml,plain-data.yaml,plain-json.json");
    assert_eq!(ours, state());
}

#[test]
fn without_a_key_or_after_tampering_nothing_is_applied() {
    let cluster = Cluster::shared(SETTLE, "sops-refusals");
    give_keys(&cluster, &["own"]);
    cluster.write("plain.yaml", config_map("plain", ""));
    encrypt(&cluster, "secret.yaml", "own", ONLY_DATA, &secret("s", "password: hunter2"));
    cluster
        .shell("sed 's/name: s/name: t/' secret.yaml >edited.yaml; sed '/^sops:/,$d' secret.yaml >cut.yaml");
    cluster.settle("apply -f plain.yaml,edited.yaml").exits(2).says("changed since it was encrypted");
    cluster.settle("apply -f plain.yaml,cut.yaml").exits(2).says("is encrypted with SOPS");
    cluster.shell(&format!("rm {KEYS}"));
    cluster
        .settle("apply -f plain.yaml,secret.yaml")
        .exits(2)
        .says("sops cannot decrypt secret.yaml")
        .says("SOPS_AGE_KEY_FILE");
    assert!(!cluster.has("configmap plain") && !cluster.has("secrets"));

    Outcome::of(cluster.command("apply -f secret.yaml").env("SOPS_AGE_KEY_FILE", "own.key")).exits(0);
    assert_eq!(secret_value(&cluster, "s", "password"), "hunter2");
}

/// Writes a chart, a manifest and a kustomization, each with a secret that ends in `version`.
fn write_input(cluster: &Cluster, version: &str) {
    encrypt(
        cluster,
        "values.yaml",
        "own",
        "",
        &format!("password: zq7-values-{version}\npin: 97531{version}\n"),
    );
    encrypt(
        cluster,
        "secret.yaml",
        "other",
        ONLY_DATA,
        &secret("direct", &format!("password: zq7-direct-{version}")),
    );
    encrypt(
        cluster,
        "overlay/map.yaml",
        "own",
        ONLY_DATA,
        &config_map("built", &format!("password: zq7-built-{version}")),
    );
    cluster.write(
        "overlay/kustomization.yaml",
        "{resources: [map.yaml], namePrefix: my-, labels: [{pairs: {a: b}}]}",
    );
    cluster.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
    cluster.write("chart/templates/NOTES.txt", "Log in with {{ .Values.password }}");
    let variables = "env: [{name: URL, value: 'db://{{ .Values.password }}@host'}, {name: PIN, value: '{{ .Values.pin | int }}'}]";
    let templates = [
        secret("generated", "random: '{{ randAlphaNum 8 }}'"),
        config_map(
            "encoded",
            "basic: '{{ printf \"ann:%s\" .Values.password | b64enc }}', public: '{{ .Values.public }}'",
        ),
        job(
            "print",
            "backoffLimit: 0",
            &format!("command: [sh, -c, 'echo says $URL $PIN; exit {{{{ .Values.code }}}}'], {variables}"),
            "",
        ),
    ];
    cluster.write("chart/templates/all.yaml", templates.concat());
    cluster
        .write("chart/templates/refuse.yaml", "{{ if .Values.refuse }}{{ fail .Values.password }}{{ end }}");
    let addons = [
        format!(
            "{{name: app, namespace: sops-leaks, helm: {{chart: ./chart, valuesFiles: [values.yaml], values: {{public: shown-{version}, code: '${{CODE:-0}}', refuse: '${{REFUSE:-}}'}}}}}}"
        ),
        "{name: direct, namespace: sops-leaks, manifests: [secret.yaml]}".into(),
        "{name: built, namespace: sops-leaks, kustomize: overlay}".into(),
    ];
    cluster.addons("sops-leaks", &addons.join(", "));
}

#[test]
fn no_decrypted_value_reaches_the_disk_or_any_output() {
    let Some(mut cluster) = Cluster::with_kubelet(SETTLE, "sops-leaks") else { return };
    cluster.use_own_image_cache();
    give_keys(&cluster, &["own", "other"]);
    cluster.use_programs(&tools::KUSTOMIZE);
    // Whatever is in the temporary folder while Helm runs is kept, so that a file which is soon deleted is found too.
    let helm = tools::install(&tools::HELM).join("helm");
    let spy = format!(
        "#!/bin/sh\nmkdir -p seen; cp -r \"$TMPDIR\" seen/$$ 2>/dev/null; echo \"$@\" >>seen/arguments\nexec {} \"$@\"\n",
        helm.display()
    );
    cluster.write("bin/helm", spy);
    cluster.shell("chmod +x bin/helm; mkdir tmp output");
    let run = |command: &str, code: i32| {
        let outcome = Outcome::of(cluster.command(command).env("TMPDIR", cluster.path("tmp"))).exits(code);
        cluster.write(&format!("output/{}", command.replace('/', "")), outcome.to_string());
        outcome
    };
    let file = "-f sops-leaks.yaml";

    write_input(&cluster, "1");
    run(&format!("plan {file}"), 0).says("public: shown-1");
    run(&format!("template {file}"), 0).says("withheld: encrypted with SOPS");
    run(&format!("up {file} -vv"), 0).says("says ").says("Log in with ***");
    assert_eq!(secret_value(&cluster, "direct", "password"), "zq7-direct-1");
    run(&format!("plan {file} --exit-code"), 0);

    write_input(&cluster, "2");
    run(&format!("plan {file} -o markdown"), 0);
    run(&format!("plan {file} -o json"), 0);
    run(&format!("plan {file} --out saved"), 0)
        .says("*** (changed)")
        .says("+  public: shown-2")
        .says("encrypted for the keys");
    for key in ["own", "other"] {
        cluster.shell(&format!("cp {key}.key {KEYS}"));
        run(&format!("up {file} --plan saved"), 2).says("sops cannot decrypt saved");
    }
    cluster.shell(&format!("cat own.key other.key >{KEYS}"));
    run(&format!("up {file} --plan saved -o json"), 0).says("says ");
    assert_eq!(cluster.get("configmap my-built")["data"]["password"], "zq7-built-2");
    let basic = BASE64_STANDARD.encode("ann:zq7-values-2");
    assert_eq!(cluster.get("configmap encoded")["data"]["basic"], basic);

    run(&format!("history {file} --diff 1 2"), 0).says("*** (changed)");
    run(&format!("up {file} --set REFUSE=yes"), 2).says("helm cannot render");
    run(&format!("up {file} --set CODE=1 --diagnostics diagnostics --junit junit.xml"), 1).says("says ");
    run(&format!("history {file}"), 0);
    run(&format!("rollback {file} --to 1 --yes"), 0).says("says ");
    assert_eq!(cluster.get("configmap my-built")["data"]["password"], "zq7-built-1");

    assert!(cluster.shell("cat seen/arguments; ls diagnostics/logs").contains("--values"));
    let spellings =
        ["zq7-", "97531", &BASE64_STANDARD.encode("zq7-di"), &BASE64_STANDARD.encode("ann:zq7-v")];
    let search = format!("grep -r {} . || true", spellings.map(|text| format!("-e {text}")).join(" "));
    assert_eq!(cluster.shell(&search), "");
    cluster.write("home/planted", "zq7-");
    assert_ne!(cluster.shell(&search), "");
}

#[test]
fn a_value_stays_hidden_when_a_template_prints_it_without_quotes() {
    let cluster = Cluster::shared(SETTLE, "sops-unquoted");
    give_keys(&cluster, &["own"]);
    cluster.use_helm(&tools::HELM);
    cluster.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: app}\ndata:\n  bare: {{ .Values.bare }}\n  pin: '{{ .Values.pin }}'\n";
    cluster.write("chart/templates/app.yaml", template);
    for (bare, code) in [("zq7abc #def", 0), ("*zq7abc", 2), ("[zq7abc, y]", 1)] {
        encrypt(&cluster, "values.yaml", "own", "", &format!("bare: '{bare}'\npin: 87654321\n"));
        let outcome = cluster.settle("plan --chart ./chart --name app --values values.yaml").exits(code);
        outcome.says("***").never_says("zq7").never_says("7654321");
    }
}

#[test]
fn ciphertext_from_a_secret_generator_is_refused() {
    let cluster = Cluster::shared(SETTLE, "sops-generator");
    give_keys(&cluster, &["own"]);
    cluster.use_programs(&tools::KUSTOMIZE);
    encrypt(&cluster, "overlay/login.env", "own", "", "PASSWORD=hunter2\n");
    for field in ["envs", "files"] {
        let generator = format!("secretGenerator: [{{name: login, {field}: [login.env]}}]");
        cluster.write("overlay/kustomization.yaml", generator);
        cluster.settle("apply -k overlay").exits(2).says("is encrypted with SOPS");
    }
    assert!(!cluster.has("secrets"));

    encrypt(
        &cluster,
        "settle.yaml",
        "own",
        "--encrypted-regex '^variables$'",
        "apiVersion: kubesettle.dev/v1alpha1\nkind: Cluster\nspec: {variables: {A: b}}",
    );
    cluster.settle("up").exits(2).says("a cluster file cannot be encrypted");
}
