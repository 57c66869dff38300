//! Passwords, salted hashes and certificates, which a chart generates anew at every render.

use std::collections::BTreeMap;

use serde_json::json;
use settle_core::Json;
use settle_testbed::manifests::*;

use super::Chart;

const GENERATOR: &str = r#"{{- $password := randAlphaNum 16 }}
{{- $ca := genCA "ca" 30 }}
{{- $leaf := genSignedCert .Values.host nil (list .Values.host) 30 $ca }}
{{- $peer := genSignedCert "peer" nil nil 30 $ca }}
apiVersion: v1
kind: Secret
metadata: {name: s}
data:
  password: {{ $password | b64enc }}
  hash: {{ htpasswd "admin" .Values.pin | b64enc }}
  ca: {{ $ca.Cert | b64enc }}
  leaf: {{ print $leaf.Cert $leaf.Key | b64enc }}
  peer: {{ $peer.Cert | b64enc }}
  signer: {{ (genCA "signer" 30).Cert | b64enc }}
stringData:
  settings: {{ dict "key" (uuidv4) "level" .Values.level "salt" (randAlpha 8 | b64enc) | toJson | quote }}
  peppered: {{ print (randAlpha 8) .Values.pin | sha256sum }}
  login: {{ htpasswd .Values.user $password | quote }}
  started: "{{ now | unixEpoch }}"
{{- if .Values.url }}
  url: db://app:{{ $password }}@db
{{- end }}
"#;
const DEFAULTS: &str = "{host: one.test, pin: first, level: info, user: ann}";

fn values(chart: &Chart) -> BTreeMap<String, String> {
    chart.get("secret s")["data"].fields().map(|(key, _)| (key.clone(), chart.secret("s", key))).collect()
}

/// Applies the chart, and returns the keys of the Secret whose values that has changed.
fn changes(chart: &Chart, flags: &str) -> String {
    let before = values(chart);
    chart.apply(flags).exits(0).never_says("cannot tell").never_says(&before["password"]);
    let changed = values(chart).into_iter().filter(|(key, value)| before.get(key) != Some(value));
    changed.map(|(key, _)| key).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_changed_input_renews_only_the_values_that_are_made_from_it() {
    let chart = Chart::new("generated", &[("templates/s.yaml", GENERATOR), ("values.yaml", DEFAULTS)]);
    chart.helm("install shop ./shop").exits(0);
    let first = values(&chart);
    assert_eq!(changes(&chart, "--adopt --set-value pin=second"), "hash peppered");

    let mut flags = "--set-value pin=second".to_owned();
    for (setting, changed) in
        [("host=two.test", "ca leaf peer"), ("level=debug,user=bob,url=true", "login settings url")]
    {
        flags += &format!(",{setting}");
        assert_eq!(changes(&chart, &flags), changed);
    }
    chart.is_unchanged_by(&flags);
    let last = values(&chart);
    assert_eq!(last["settings"], first["settings"].replace("info", "debug"));
    assert_eq!(last["login"], first["login"].replace("ann:", "bob:"));
    assert_eq!(last["url"], format!("db://app:{}@db", first["password"]));
    chart.write("ca.pem", &last["ca"]);
    chart.write("leaf.pem", &last["leaf"]);
    chart.shell("openssl verify -CAfile ca.pem -verify_hostname two.test leaf.pem");
    chart.helm("get manifest shop").exits(0).says(&last["url"]);

    // The chart's own defaults and templates are inputs too.
    chart.write("shop/templates/s.yaml", GENERATOR.replace("\"signer\" 30", "\"signer\" 60"));
    assert_eq!(changes(&chart, &flags), "signer");
}

#[test]
fn a_hash_follows_its_password_through_lookups_subcharts_and_failed_upgrades() {
    let looked_up =
        secret("s", r#"hash: '{{ (lookup "v1" "ConfigMap" .Release.Namespace "pin").data.pin | bcrypt }}'"#);
    let gate = "{{ if .Values.stuck }}\n".to_owned()
        + &job("gate, annotations: {helm.sh/hook: pre-upgrade}", "", "", &gate("never"))
        + "{{ end }}";
    let files = [
        ("templates/s.yaml", looked_up.as_str()),
        ("templates/gate.yaml", &gate),
        ("charts/part/Chart.yaml", "apiVersion: v2\nname: part\nversion: 1.0.0\n"),
        ("charts/part/values.yaml", "pin: first"),
        (
            "charts/part/templates/s.yaml",
            &secret("part", "hash: '{{ bcrypt .Values.pin }}', password: '{{ randAlpha 9 }}'"),
        ),
    ];
    let chart = Chart::new("hashed", &files);
    chart.put(&config_map("pin", "pin: first"));
    chart.apply("").exits(0);
    let state =
        || [chart.secret("s", "hash"), chart.secret("part", "hash"), chart.secret("part", "password")];
    let changes = |flags: &str| {
        let before = state();
        chart.apply(flags).exits(0);
        before.iter().zip(state()).map(|(before, now)| *before != now).collect::<Vec<_>>()
    };

    chart.put(&config_map("pin", "pin: second"));
    assert_eq!(changes(""), [true, false, false]);
    chart.write("shop/charts/part/values.yaml", "pin: second");
    assert_eq!(changes(""), [false, true, false]);

    // The revision that has failed has the new password in its record, and has not written the new hash.
    let mut stuck = chart.start("apply --chart ./shop --name shop --set-value part.pin=third,stuck=true");
    stuck.until_it_says("job/gate");
    drop(stuck);
    assert_eq!(changes("--set-value part.pin=third"), [false, true, false]);
}

#[test]
fn a_password_can_be_renewed_or_set_by_hand_and_what_cannot_be_told_is_said() {
    let template = secret("s", "password: '{{ randAlpha 9 }}'")
        + &secret("opaque", r#"token: '{{ tpl (.Files.Get "token") . }}'"#)
        + &config_map("named-{{ randAlpha 5 | lower }}", "");
    let files = [
        ("templates/s.yaml", template.as_str()),
        ("token", "{{ print (randAlpha 9) .Values.pin | sha1sum }}"),
    ];
    let chart = Chart::new("renewed", &files);
    chart.apply("").exits(0);
    let (password, token) = (chart.secret("s", "password"), chart.secret("opaque", "token"));
    let names = chart.kubectl("get configmaps -o name");

    chart.kubectl("delete secret s");
    chart.apply("").exits(0).never_says("cannot tell");
    assert_ne!(chart.secret("s", "password"), password);
    chart.kubectl(&format!("patch secret s -p {}", json!({"stringData": {"password": "by-hand"}})));
    chart.apply("--set-value pin=new").exits(0).says("cannot tell").says("stringData.token of secret/opaque");
    assert_eq!((chart.secret("s", "password").as_str(), chart.secret("opaque", "token")), ("by-hand", token));
    assert_eq!(chart.kubectl("get configmaps -o name"), names);
}

#[test]
fn a_hook_that_runs_gets_new_values_and_a_certificate_that_fits() {
    let template = r#"{{- $ca := genCA "ca" 30 }}{{ $password := randAlpha 9 }}"#.to_owned()
        + "\n"
        + &secret("ca", "pem: {{ quote $ca.Cert }}, password: '{{ $password }}'")
        + &secret(
            "leaf, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}",
            r#"pem: {{ (genSignedCert "a" nil nil 30 $ca).Cert | quote }} "#,
        )
        + &job(
            "backup, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}",
            "",
            "args: ['{{ uuidv4 }}', '{{ $password }}']",
            "",
        );
    let chart = Chart::new("hook-values", &[("templates/all.yaml", &template)]);
    let arguments = || chart.get("job backup")["spec"]["template"]["spec"]["containers"][0]["args"].clone();
    chart.apply("").exits(0);
    let (ca, first) = (chart.secret("ca", "pem"), arguments());

    chart.apply("--set-value n=1").exits(0);
    assert_eq!((chart.secret("ca", "pem"), &arguments()[1]), (ca, &first[1]));
    assert_ne!(arguments()[0], first[0]);

    chart.kubectl("delete secret leaf");
    chart.apply("--set-value n=2").exits(0);
    for name in ["ca", "leaf"] {
        chart.write(name, chart.secret(name, "pem"));
    }
    chart.shell("openssl verify -CAfile ca leaf");
}

const LOOKS_UP_ITS_PASSWORD: &str = r#"{{- $old := lookup "v1" "Secret" .Release.Namespace "s" }}
{{- if and .Release.IsUpgrade (not $old) }}{{ fail "an upgrade needs the present password" }}{{ end }}
{{- $password := dig "data" "password" (randAlpha 9 | b64enc) $old | b64dec }}
apiVersion: v1
kind: Secret
metadata: {name: s}
stringData: {password: {{ $password }}, hash: {{ bcrypt $password | quote }}, user: {{ .Values.user }} }
"#;

#[test]
fn a_checksum_over_a_password_that_is_looked_up_restarts_nothing_by_itself() {
    let checksum = r#"args: ['{{ include (print $.Template.BasePath "/s.yaml") . | sha256sum }}'], envFrom: [{secretRef: {name: s}}]"#;
    let app = workload("Deployment", "app", "", checksum, "");
    let files = [
        ("templates/s.yaml", LOOKS_UP_ITS_PASSWORD),
        ("templates/app.yaml", &app),
        ("values.yaml", "user: ann"),
    ];
    let chart = Chart::new("looked-up", &files);
    chart.helm("install shop ./shop").exits(0);
    chart.apply("--adopt").exits(0);
    assert_eq!(chart.history().len(), 1);
    assert_eq!((changes(&chart, "--set-value unrelated=1").as_str(), chart.restarts("app")), ("", 0));
    assert_eq!((changes(&chart, "--set-value user=bob").as_str(), chart.restarts("app")), ("user", 1));

    chart.kubectl(&format!("patch secret s -p {}", json!({"stringData": {"password": "by-hand"}})));
    let hash = chart.secret("s", "hash");
    chart.apply("--set-value user=bob").exits(0).says("cannot tell");
    assert_ne!(chart.secret("s", "hash"), hash);
    assert_eq!((chart.secret("s", "password").as_str(), chart.restarts("app")), ("by-hand", 2));
    chart.is_unchanged_by("--set-value user=bob");
}

#[test]
fn an_adoption_sees_a_changed_default_and_admits_what_helm_has_not_recorded() {
    let template = secret("'{{ .Chart.Name }}'", "hash: '{{ bcrypt .Values.pin }}'");
    let files = [
        ("templates/s.yaml", template.as_str()),
        ("values.yaml", "pin: first"),
        ("charts/part/Chart.yaml", "apiVersion: v2\nname: part\nversion: 1.0.0\n"),
        ("charts/part/values.yaml", "pin: first"),
        ("charts/part/templates/s.yaml", &template),
    ];
    let chart = Chart::new("new-default", &files);
    chart.helm("install shop ./shop").exits(0);
    let hash = chart.secret("shop", "hash");
    chart.write("shop/values.yaml", "pin: second");
    chart.apply("--adopt").exits(0).says("still fit its inputs: stringData.hash of secret/part;");
    assert_ne!(chart.secret("shop", "hash"), hash);
}
