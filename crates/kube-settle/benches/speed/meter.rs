//! A fresh cluster on which scripts are run and measured.

use std::{
    fs,
    ops::Deref,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use settle_core::{GroupKind, Json};
use settle_kube::Resource;
use settle_testbed::{Cluster, Outcome, tools};

use crate::{
    SETTLE,
    admin::{Admin, IN_FLIGHT},
    cost::Cost,
};

/// The tools act as this user. It is an ordinary one to API Priority and Fairness, which keeps its default settings.
const USER: &str = "jane";
/// The unit of the CPU times in `/proc/PID/stat`.
const TICKS_PER_SECOND: f64 = 100.0;
/// curl slows down if one process is given more requests than this.
const REQUESTS_PER_CURL: usize = 1000;

/// Its scripts find `settle`, `kubectl` and Helm 4 in their `PATH`, and [`USER`] in their kubeconfig.
pub(crate) struct Meter {
    pub(crate) admin: Admin,
    cluster: Cluster,
}

impl Deref for Meter {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Meter {
    pub(crate) fn new(spec: &str) -> Self {
        Self::on(Cluster::fresh(&SETTLE, spec))
    }

    pub(crate) fn on(cluster: Cluster) -> Self {
        cluster.use_programs(&tools::CLIENT);
        cluster.use_helm(&tools::HELM_4);
        std::os::unix::fs::symlink(&*SETTLE, cluster.path("bin/settle")).unwrap();
        cluster
            .kubectl(&format!("create clusterrolebinding {USER} --clusterrole cluster-admin --user {USER}"));
        let meter = Self { admin: Admin::of(&cluster), cluster };
        meter.use_server_of("home/clusters/test/kubeconfig");
        meter
    }

    /// Has the tools use the server that this kubeconfig names.
    pub(crate) fn use_server_of(&self, kubeconfig: &str) {
        let config = self.kubectl(&format!("--kubeconfig {kubeconfig} config view --raw -o json"));
        let mut config: Value = serde_json::from_str(&config).unwrap();
        config["users"][0]["user"]["as"] = USER.into();
        self.write("user", config.to_string());
    }

    /// Returns how many requests API Priority and Fairness has let through under this flow schema.
    pub(crate) fn requests(&self, flow_schema: &str) -> f64 {
        let counter =
            format!("apiserver_flowcontrol_dispatched_requests_total{{flow_schema=\"{flow_schema}\"");
        let metrics = self.kubectl("get --raw /metrics");
        let line = metrics.lines().find(|line| line.starts_with(&counter));
        line.map_or(0.0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
    }

    fn server_cpu(&self) -> f64 {
        cpu_of(self.state(Cluster::NAME)["processes"]["apiServer"]["pid"].int())
    }

    /// Waits until the API server has done with what went before.
    pub(crate) fn calm_down(&self) {
        let mut before = f64::MIN;
        while self.server_cpu() - before >= 0.05 {
            before = self.server_cpu();
            std::thread::sleep(Duration::from_millis(400));
        }
    }

    /// Runs a shell script, and returns its cost. The benchmark fails if the script does.
    pub(crate) fn measure(&self, script: &str) -> Cost {
        self.try_measure(script, || ()).unwrap_or_else(|error| panic!("`{script}` failed: {error}"))
    }

    /// Runs a shell script, and then `afterwards`, whose time counts too. An error is the end of what the script has said.
    pub(crate) fn try_measure(&self, script: &str, afterwards: impl FnOnce()) -> Result<Cost, String> {
        let mut command = self.program("time".as_ref(), "-f %M,%U,%S -o usage sh -ec");
        command.arg(script).env("KUBECONFIG", self.path("user")).env("KUBECTL_APPLYSET", "true");
        let requests_before = self.requests("global-default");
        self.calm_down();
        let (started, server_cpu_before) = (Instant::now(), self.server_cpu());
        let outcome = Outcome::of(&mut command);
        if outcome.code != Some(0) {
            return Err(outcome.stderr
                [outcome.stderr.ceil_char_boundary(outcome.stderr.len().saturating_sub(600))..]
                .into());
        }
        afterwards();
        let (seconds, server_cpu) = (started.elapsed().as_secs_f64(), self.server_cpu() - server_cpu_before);
        let usage = fs::read_to_string(self.path("usage")).unwrap();
        let usage: Vec<f64> = usage.trim().split(',').map(|figure| figure.parse().unwrap()).collect();
        let requests = self.requests("global-default") - requests_before;
        Ok(Cost { seconds, cpu: usage[1] + usage[2], server_cpu, megabytes: usage[0] / 1000.0, requests })
    }

    /// Returns a script in which curl applies `objects`. Their kinds must be at `v1`, and have regular plurals.
    pub(crate) fn curl_applying(&self, objects: &[Value], namespace: &str) -> String {
        self.curl(objects.iter().map(|object| {
            let path = Resource::v1(GroupKind::of(object).pair()).path(namespace, object.name());
            let options = format!(
                "request = PATCH\nheader = \"content-type: application/apply-patch+yaml\"\ndata = {}",
                json!(object.to_string())
            );
            (format!("{path}?fieldManager=floor&force=true"), options)
        }))
    }

    /// Returns a script in which curl makes these requests, many at a time. Each is a path and further options.
    pub(crate) fn curl(&self, requests: impl Iterator<Item = (String, String)>) -> String {
        let server = self.kubectl("--kubeconfig user config view -o jsonpath={..server}");
        let pki = "home/clusters/test/pki";
        let common = format!(
            "insecure\nfail\noutput = /dev/null\ncert = {pki}/admin.crt\nkey = {pki}/admin.key\nheader = \"impersonate-user: {USER}\""
        );
        let requests: Vec<String> = requests
            .map(|(path, options)| format!("url = \"{server}{path}\"\n{common}\n{options}\n"))
            .collect();
        let run = |(index, batch): (usize, &[String])| {
            self.write(&format!("curl/{index}"), batch.join("next\n"));
            format!(
                "curl --silent --show-error --fail-early --parallel --parallel-max {IN_FLIGHT} --config curl/{index}\n"
            )
        };
        requests.chunks(REQUESTS_PER_CURL).enumerate().map(run).collect()
    }
}

/// Returns the CPU time of a process so far, in seconds.
pub(crate) fn cpu_of(pid: i64) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
        / TICKS_PER_SECOND
}
