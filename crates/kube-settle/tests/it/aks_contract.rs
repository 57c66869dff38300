//! The `aks` provider against what is known of the real service: its OpenAPI document, and recordings of it.

use std::{fs, path::Path};

use serde_json::Value;
use settle_core::Json;
use settle_providers::{
    Progress,
    aks::reading::{self, ProvisioningState},
};
use settle_testbed::{Outcome, Sandbox, data};

use crate::{SETTLE, aks::Cloud};

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn every_recorded_response_is_read_rightly() {
    let folder = data("aks/recordings");
    let files: Vec<String> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap())
        .collect();
    let mut count = 0;
    for exchange in
        files.iter().flat_map(|file| file.lines()).map(|line| serde_json::from_str::<Value>(line).unwrap())
    {
        let (code, body, url) = (
            u16::try_from(exchange["status"].int()).unwrap(),
            &exchange["response_body"],
            exchange["url"].text(),
        );
        let context = format!("{} {url}: {code}", exchange["method"]);
        let resources: Vec<&Value> = body["value"]
            .items()
            .iter()
            .chain([body])
            .filter(|resource| resource["properties"]["provisioningState"].is_string())
            .collect();
        match code {
            _ if url.to_lowercase().contains("/operation") => {
                let has_ended = body["endTime"].is_string() || (code != 202 && body["status"].is_null());
                assert!(
                    matches!(
                        (reading::progress(code, body), has_ended),
                        (Progress::Ended, true) | (Progress::Running(_), false)
                    ),
                    "{context}"
                );
            }
            404 => assert!(reading::is_absence(code, body), "{context}"),
            400.. => assert!(
                !reading::is_absence(code, body) && !reading::error_of(body).0.is_empty(),
                "{context}"
            ),
            // Whatever starts an operation on a cluster or a pool shows it as busy.
            _ if exchange["method"] == "PUT" && url.contains("managedClusters") => {
                assert!(reading::busy(body, &[]).is_some(), "{context}")
            }
            _ => {
                for resource in resources {
                    let word = resource["properties"]["provisioningState"].text();
                    assert_eq!(
                        ProvisioningState::of(resource),
                        if word.ends_with("ing") {
                            ProvisioningState::Busy(word.into())
                        } else {
                            ProvisioningState::Succeeded
                        },
                        "{context}"
                    );
                }
            }
        }
        count += 1;
    }
    assert_eq!(count, 140);
}

struct Documents {
    main: Value,
    common: Value,
}

impl Documents {
    /// The schema, and all that it extends.
    fn parts<'a>(&'a self, schema: &'a Value) -> Vec<&'a Value> {
        let named = schema["$ref"]
            .text()
            .split_once('#')
            .and_then(|(_, pointer)| self.main.pointer(pointer).or(self.common.pointer(pointer)));
        [schema]
            .into_iter()
            .chain(named.into_iter().chain(schema["allOf"].items()).flat_map(|part| self.parts(part)))
            .collect()
    }

    fn faults(&self, schema: &Value, value: &Value, at: &str) -> Vec<String> {
        let parts = self.parts(schema);
        let keyword = |name: &str| parts.iter().find_map(|part| part.get(name));
        let is_of_type = |name: &Value| match name.text() {
            "string" => value.is_string(),
            "integer" => value.is_i64(),
            "number" => value.is_number(),
            "boolean" => value.is_boolean(),
            "array" => value.is_array(),
            _ => value.is_object(),
        };
        let checks = [
            ("is read-only", keyword("readOnly").is_none_or(|flag| flag == false)),
            ("has the wrong type", keyword("type").is_none_or(is_of_type)),
            ("is none of the choices", keyword("enum").is_none_or(|choices| choices.items().contains(value))),
            (
                "does not match",
                keyword("pattern")
                    .is_none_or(|pattern| regex::Regex::new(pattern.text()).unwrap().is_match(value.text())),
            ),
            ("is too small", keyword("minimum").is_none_or(|least| value.as_f64() >= least.as_f64())),
            ("is too large", keyword("maximum").is_none_or(|most| value.as_f64() <= most.as_f64())),
            (
                "lacks a field",
                parts.iter().flat_map(|part| part["required"].texts()).all(|name| value.get(name).is_some()),
            ),
        ];
        let own = checks.iter().filter(|(_, holds)| !holds).map(|(fault, _)| format!("{at} {fault}"));
        let fields = value.fields().flat_map(|(key, field)| {
            match parts
                .iter()
                .find_map(|part| part["properties"].get(key))
                .or(keyword("additionalProperties"))
            {
                Some(schema) => self.faults(schema, field, &format!("{at}.{key}")),
                None => vec![format!("{at}.{key} is unknown")],
            }
        });
        own.chain(fields)
            .chain(
                value
                    .items()
                    .iter()
                    .flat_map(|item| self.faults(keyword("items").unwrap_or(&Value::Null), item, at)),
            )
            .collect()
    }

    fn faults_of_request(&self, method: &str, url: &str, body: &Value) -> Vec<String> {
        let segments: Vec<&str> = url.split('?').next().unwrap().split('/').collect();
        let fits = |template: &str| {
            template.split('/').count() == segments.len()
                && template
                    .split('/')
                    .zip(&segments)
                    .all(|(part, given)| part.starts_with('{') || part == *given)
        };
        let Some((template, operation)) = self.main["paths"]
            .fields()
            .find(|(template, _)| fits(template))
            .and_then(|(template, item)| Some((template, item.get(method.to_lowercase())?)))
        else {
            return vec![format!("there is no {method} {url}")];
        };
        let check = |parameter: &Value| {
            let definition = self.parts(parameter).pop().unwrap();
            let name = definition["name"].text();
            let value = match definition["in"].text() {
                "body" => return self.faults(&definition["schema"], body, "body"),
                "path" => template
                    .split('/')
                    .position(|part| part == format!("{{{name}}}"))
                    .map(|index| segments[index]),
                _ => url.split(['?', '&']).find_map(|pair| pair.strip_prefix(&format!("{name}="))),
            };
            value.map_or_else(
                || Vec::from_iter((definition["required"] == true).then(|| format!("{name} is missing"))),
                |value| self.faults(definition, &value.into(), name),
            )
        };
        operation["parameters"].items().iter().flat_map(check).collect()
    }
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn every_request_about_a_cluster_is_valid() {
    let folder = data("aks/openapi");
    let read = |name: &str| serde_json::from_slice(&fs::read(folder.join(name)).unwrap()).unwrap();
    let (documents, cloud) = (
        Documents { main: read("managedClusters.json"), common: read("common-v5-types.json") },
        Cloud::new(true),
    );
    cloud.live_a_life();
    let requests = cloud.azure.state().requests.clone();
    // The document does not describe the associations that Azure Monitor keeps under a cluster.
    let is_for_aks = |url: &str| url.contains("/managedClusters/") && !url.contains("/Microsoft.Insights/");
    for (method, url, body) in requests.iter().filter(|(_, url, _)| is_for_aks(url)) {
        assert_eq!(documents.faults_of_request(method, url, body), [""; 0], "{method} {url} {body}");
    }
    let (_, url, mut body) =
        requests.into_iter().find(|(_, _, body)| body["properties"]["dnsPrefix"].is_string()).unwrap();
    (body["properties"]["fqdn"], body["properties"]["dnsPrefix"], body["colour"]) =
        ("x".into(), 1.into(), "red".into());
    assert_eq!(documents.faults_of_request("PUT", &url, &body).len(), 3);
}

/// This one costs money: `SETTLE_TEST_AZURE=<subscription> scripts/test -- --ignored against_live_azure`.
#[test]
#[ignore = "needs an Azure subscription"]
fn against_live_azure() {
    let (sandbox, subscription) = (Sandbox::new(SETTLE), std::env::var("SETTLE_TEST_AZURE").unwrap());
    let provider = format!(
        "{{aks: {{subscription: {subscription}, resourceGroup: settle-test-{:08x}, location: westus3}}}}",
        fastrand::u32(..)
    );
    let run = |command: &str, pools: &str| {
        sandbox.cluster_file(
            "live",
            &format!("{{provider: {provider}, pools: [{{name: system, size: Standard_D2s_v5}}, {pools}]}}"),
        );
        let inherited = std::env::vars().filter(|(name, _)| name.starts_with("AZURE_") || name == "HOME");
        Outcome::of(
            sandbox
                .program(Path::new(SETTLE), &format!("{command} -f live.yaml --yes -o json"))
                .envs(inherited),
        )
    };
    let outcomes =
        [run("up", ""), run("up", ""), run("up", "{name: more, size: Standard_D2s_v5, labels: {a: b}}")];
    run("down", "").exits(0);
    assert_eq!(
        outcomes.map(|outcome| outcome.exits(0).phases()),
        [&["Creating", "Ready"][..], &["Ready"], &["Updating", "Ready"]]
    );
}
