//! Ten charts that are installed already, by Helm and by Settle.

use serde_json::json;
use settle_testbed::corpus;

use crate::{cost::Cost, has_third_party_data, meter::Meter};

/// Each chart with its values. The corpus has too few charts that can do without a webhook, so some come twice.
fn releases() -> [(&'static str, serde_json::Value); 10] {
    let coredns = json!({"isClusterService": false});
    let harbor = json!({"persistence": {"enabled": false}});
    let prometheus = json!({
        "server": {"persistentVolume": {"enabled": false}},
        "alertmanager": {"persistence": {"enabled": false}},
        "prometheus-node-exporter": {"hostNetwork": false},
    });
    let traefik =
        json!({"service": {"spec": {"type": "ClusterIP"}}, "ingressClass": {"isDefaultClass": false}});
    [
        ("argo-rollouts", json!({})),
        ("coredns", coredns.clone()),
        ("coredns", coredns),
        ("harbor", harbor.clone()),
        ("harbor", harbor),
        ("prometheus", prometheus.clone()),
        ("prometheus", prometheus),
        ("prometheus/charts/kube-state-metrics", json!({})),
        ("prometheus/charts/prometheus-pushgateway", json!({})),
        ("traefik", traefik),
    ]
}

pub(crate) fn unchanged() {
    if !has_third_party_data() {
        return;
    }
    let releases = releases().map(|(chart, values)| (corpus(&format!("charts/{chart}")), values));

    let settle = {
        let meter = Meter::new("{}");
        let addons = releases.iter().enumerate().map(|(index, (chart, values))| {
            json!({"name": format!("r{index}"), "namespace": format!("r{index}"), "helm": {"chart": chart, "values": values}})
        });
        let spec = json!({"provider": {"existing": {}}, "addons": Vec::from_iter(addons)});
        meter.cluster_file("charts", &spec.to_string());
        // Harbor's Ingress would wait for a controller.
        let up = "up -f charts.yaml --waive ingress/r3-harbor-ingress --waive ingress/r4-harbor-ingress";
        meter.settle(up).exits(0);
        Cost::median(&[(); 5].map(|()| meter.measure(&format!("settle {up}"))))
    };
    println!("settle up {settle}");

    let meter = Meter::new("{}");
    let mut script = String::new();
    for (index, (chart, values)) in releases.iter().enumerate() {
        meter.write(&format!("r{index}.json"), values.to_string());
        let chart = chart.display();
        script += &format!(
            "helm upgrade --install r{index} {chart} -n r{index} --create-namespace -f r{index}.json\n"
        );
    }
    meter.shell(&script);
    let helm = Cost::median(&[(); 5].map(|()| meter.measure(&script)));
    println!("helm      {helm}; Settle takes {:.2} of that time", settle.seconds / helm.seconds);
}
