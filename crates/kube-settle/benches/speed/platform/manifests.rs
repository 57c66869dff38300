//! The platform's manifests, as plain files and as charts.

use serde_json::{Value, json};
use settle_core::{event::Reporter, manifest};
use settle_testbed::Identity;

use crate::meter::Meter;

pub(super) const APPS: usize = 10;

pub(super) struct Manifests {
    /// The name and the text of each part but the apps.
    base: [(&'static str, String); 3],
}

impl Manifests {
    pub(super) fn new() -> Self {
        // By default, Traefik gathers changes for two seconds. That would hide smaller differences.
        let ingress = include_str!("../../../../../examples/quickstart/addons/traefik.yaml")
            .replace("- --ping", "- --ping\n            - --providers.providersthrottleduration=10ms");
        // The example has its objects in reverse order, which only Settle and Helm could use.
        let ingress = ingress.rsplit("---\n").collect::<Vec<_>>().join("---\n");
        let identity = Identity::self_signed("operator.operator.svc");
        let files = json!({"operator.py": include_str!("operator.py"), "tls.crt": identity.certificate, "tls.key": identity.key});
        let operator = include_str!("operator.yaml")
            .replace("CA_BUNDLE", &identity.ca_bundle())
            .replace("FILES", &files.to_string());
        Self {
            base: [("crds", include_str!("crds.yaml").into()), ("ingress", ingress), ("operator", operator)],
        }
    }

    pub(super) fn base_objects(&self) -> Vec<Value> {
        self.base.iter().flat_map(|(_, text)| objects(text)).collect()
    }

    /// Writes `manifests/`, and the charts `base` and `apps`. The first app gets this `value` as its config.
    pub(super) fn write(&self, meter: &Meter, value: &str) {
        for (name, text) in &self.base {
            meter.write(&format!("manifests/{name}.yaml"), text);
            meter.write(&format!("base/templates/{name}.yaml"), text);
        }
        meter.write("manifests/apps.yaml", apps(value, false));
        meter.write("apps/templates/apps.yaml", apps(value, true));
        for chart in ["base", "apps"] {
            meter.write(
                &format!("{chart}/Chart.yaml"),
                format!("apiVersion: v2\nname: {chart}\nversion: 1.0.0\n"),
            );
        }
    }
}

/// Returns the manifests of all apps. A checksum in the pod template is how a chart gets pods to restart for new config.
pub(super) fn apps(first_value: &str, has_checksums: bool) -> String {
    let app = |index: usize| {
        let value = if index == 0 { first_value } else { "v0" };
        let mut text =
            include_str!("app.yaml").replace("NAME", &format!("app{index}")).replace("VALUE", value);
        if has_checksums {
            text = text.replace(
                "      labels:",
                &format!("      annotations: {{checksum: {value}}}\n      labels:"),
            );
        }
        format!("---\n{text}")
    };
    (0..APPS).map(app).collect()
}

pub(super) fn objects(text: &str) -> Vec<Value> {
    let objects = manifest::decode("", text.as_bytes(), &Reporter::silent()).unwrap();
    objects.into_iter().map(|object| object.body).collect()
}
