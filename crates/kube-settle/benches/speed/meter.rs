//! Measures one command's time, memory and requests.

use std::{
    fmt, fs,
    ops::Deref,
    path::Path,
    time::{Duration, Instant},
};

use serde_json::Value;
use settle_testbed::{Cluster, Outcome, eventually, manifests::*};

use crate::SETTLE;

#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub(crate) seconds: f64,
    pub(crate) megabytes: f64,
    pub(crate) requests: f64,
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:6.2} s {:5.0} MB {:6} requests", self.seconds, self.megabytes, self.requests)
    }
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

impl Cost {
    pub(crate) fn median(costs: &[Self]) -> Self {
        let of = |part: fn(&Self) -> f64| median(costs.iter().map(part));
        Self {
            seconds: of(|cost| cost.seconds),
            megabytes: of(|cost| cost.megabytes),
            requests: of(|cost| cost.requests),
        }
    }
}

/// A fresh cluster with the kubeconfig `user`. Service accounts have a flow schema of their own there, which
/// counts their requests and, like the administrator's, is not throttled.
pub(crate) struct Meter {
    cluster: Cluster,
    token: String,
    pub(crate) server: String,
}

impl Deref for Meter {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Meter {
    pub(crate) fn new(spec: &str) -> Self {
        let cluster = Cluster::fresh(SETTLE, spec);
        let rules = "resourceRules: [{verbs: ['*'], apiGroups: ['*'], resources: ['*'], clusterScope: true, namespaces: ['*']}], nonResourceRules: [{verbs: ['*'], nonResourceURLs: ['*']}]";
        let schema = format!(
            "spec: {{matchingPrecedence: 2, priorityLevelConfiguration: {{name: exempt}}, rules: [{{subjects: [{{kind: Group, group: {{name: 'system:serviceaccounts'}}}}], {rules}}}]}}"
        );
        let everything =
            "[{apiGroups: ['*'], resources: ['*'], verbs: ['*']}, {nonResourceURLs: ['*'], verbs: ['*']}]";
        cluster.put(
            &(account("user", "default", everything)
                + &object("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", "counted", &schema)),
        );
        let token = cluster.kubectl("create token user").trim().to_owned();
        cluster.kubeconfig_with_token("user", &token);
        Self { server: cluster.kubectl("config view -o jsonpath={..server}"), cluster, token }
    }

    pub(crate) fn metric(&self, name: &str, label: &str) -> f64 {
        let metrics = self.kubectl("get --raw /metrics");
        metrics
            .lines()
            .filter(|line| line.starts_with(name) && line.contains(label))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    pub(crate) fn requests(&self) -> f64 {
        self.metric("apiserver_flowcontrol_dispatched_requests_total", "\"counted\"")
    }

    /// Waits until the API server has done with what went before.
    fn calm_down(&self) {
        let stat = format!("/proc/{}/stat", self.state(Cluster::NAME)["processes"]["apiServer"]["pid"]);
        let ticks = || {
            fs::read_to_string(&stat)
                .unwrap()
                .split(' ')
                .skip(13)
                .take(2)
                .map(|field| field.parse::<u64>().unwrap())
                .sum::<u64>()
        };
        eventually("the API server is idle", || {
            let before = ticks();
            std::thread::sleep(Duration::from_millis(400));
            (ticks() - before < 5).then_some(())
        });
    }

    pub(crate) fn measure(&self, program: &Path, arguments: &str) -> Cost {
        let mut command = self.program(Path::new("time"), "-f %M -o peak");
        command
            .arg(program)
            .args(arguments.split_whitespace())
            .env("KUBECONFIG", self.path("user"))
            .env("KUBECTL_APPLYSET", "true");
        let before = self.requests();
        self.calm_down();
        let started = Instant::now();
        Outcome::of(&mut command).exits(0);
        let seconds = started.elapsed().as_secs_f64();
        Cost {
            seconds,
            megabytes: fs::read_to_string(self.path("peak")).unwrap().trim().parse::<f64>().unwrap() / 1000.0,
            requests: self.requests() - before,
        }
    }

    pub(crate) fn measure_settle(&self, arguments: &str) -> Cost {
        self.measure(SETTLE.as_ref(), arguments)
    }

    /// Returns curl's arguments for applying `objects`, 32 at a time.
    pub(crate) fn curl_applying(&self, objects: &[Value], namespace: &str) -> &'static str {
        let request = |object: &Value| {
            let (version, plural) = (
                object["apiVersion"].as_str().unwrap(),
                object["kind"].as_str().unwrap().to_lowercase() + "s",
            );
            let home = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
            let url = format!(
                "{}/{}/{version}/{home}{plural}/{}",
                self.server,
                if version == "v1" { "api" } else { "apis" },
                object["metadata"]["name"].as_str().unwrap()
            );
            format!(
                "url = \"{url}?fieldManager=floor&force=true\"\nrequest = PATCH\ninsecure\nfail\noutput = /dev/null\noauth2-bearer = {}\nheader = \"content-type: application/apply-patch+yaml\"\ndata = {}\n",
                self.token,
                Value::from(object.to_string())
            )
        };
        self.write("curl.conf", objects.iter().map(request).collect::<Vec<_>>().join("next\n"));
        "--silent --show-error --fail-early --parallel --parallel-max 32 --config curl.conf"
    }
}
