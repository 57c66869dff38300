//! A small platform on real nodes: from an empty cluster until every app is served, and then a change to one ConfigMap.

mod contenders;
mod manifests;

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use serde_json::Value;
use settle_core::Json;
use settle_testbed::{Cluster, Sandbox, eventually, images::Image, rounds, tools};

use self::{
    contenders::Contender,
    manifests::{APPS, Manifests},
};
use crate::{SETTLE, cost::median, meter::Meter};

/// The kubelet notices a new container only this often, so a time depends on where in that period it starts. Each
/// contender's starts are therefore spread evenly over the period.
const KUBELET_PERIOD: Duration = Duration::from_secs(1);
const CHANGES_PER_ROUND: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const SERVING_TIMEOUT: Duration = Duration::from_secs(120);

struct Platform {
    meter: Meter,
    manifests: Manifests,
    /// The port on this machine that leads to the ingress controller.
    port: u16,
}

pub(crate) fn bring_up_and_change() {
    let Some(platform) = Platform::new() else { return };
    // The nodes pull the images in this run, so that they do in no other.
    platform.trial(Contender::Floor, 0, 0.0);

    let mut seconds = Contender::ALL.map(|_| (Vec::new(), Vec::new()));
    let rounds = rounds(7);
    for round in 0..rounds {
        let phase = (round as f64 + 0.5) / rounds as f64;
        for (contender, (bring_ups, changes)) in Contender::ALL.into_iter().zip(&mut seconds) {
            let (bring_up, more_changes) = platform.trial(contender, CHANGES_PER_ROUND, phase);
            bring_ups.push(bring_up);
            changes.extend(more_changes);
        }
    }
    let medians = seconds.clone().map(|(bring_ups, changes)| (median(bring_ups), median(changes)));
    let [floor, staged, ..] = medians;
    for (index, contender) in Contender::ALL.into_iter().enumerate() {
        let (bring_up, change) = medians[index];
        println!(
            "{:17} served in {bring_up:5.2} s {:.1?}, {:.2} of the floor, {:.2} of the staged script; \
             changed in {change:.2} s {:.1?}, {:.2} of the floor",
            format!("{contender:?}"),
            seconds[index].0,
            bring_up / floor.0,
            bring_up / staged.0,
            seconds[index].1,
            change / floor.1
        );
    }
}

impl Platform {
    fn new() -> Option<Self> {
        let kopf = tools::prepared("kopf")?;
        tools::provide_real_nodes()?;
        tools::install(&tools::TRAEFIK);
        let sandbox = Sandbox::new(&SETTLE);
        sandbox.write("python.tar", Image::python(&kopf).save("example.test/python:1"));
        sandbox.write("busybox.tar", Image::busybox().save("example.test/busybox:1"));
        let spec = "{provider: {local: {nodes: real, ports: [{node: 30080}], images: [python.tar, busybox.tar, {builtin: traefik}]}}}";
        let meter = Meter::on(Cluster::fresh_in(sandbox, spec));
        meter.settle("up -f test.yaml").exits(0);
        let nodes = fs::read(meter.state_dir(Cluster::NAME).join("nodes.json")).unwrap();
        let port = serde_json::from_slice::<Value>(&nodes).unwrap()["ports"][0]["host"].int();
        Some(Self { meter, manifests: Manifests::new(), port: port.try_into().unwrap() })
    }

    /// Returns the seconds that a bring-up takes, and those of each change after it. It leaves the cluster empty again.
    /// `phase` is between 0 and 1, and differs from round to round.
    fn trial(&self, contender: Contender, changes: usize, phase: f64) -> (f64, Vec<f64>) {
        let meter = &self.meter;
        self.manifests.write(meter, "v0");
        let bring_up = self.time(phase, || {
            contender.bring_up(meter, &self.manifests);
            (0..APPS).for_each(|app| self.until_served(app, "v0"));
        });
        let change = |number: usize| {
            let value = format!("v{number}");
            self.manifests.write(meter, &value);
            eventually("the old pod has gone", || {
                (meter.kubectl("get pods -n apps -o name").lines().count() == APPS).then_some(())
            });
            self.time((number as f64 - phase) / changes as f64, || {
                contender.change(meter, &value);
                self.until_served(0, &value);
            })
        };
        let changes = (1..=changes).map(change).collect();
        meter.kubectl("delete --wait=false -f manifests --ignore-not-found");
        meter.kubectl("delete --ignore-not-found namespace apps operator traefik");
        meter.kubectl("delete configmaps,secrets --all");
        (bring_up, changes)
    }

    /// Times `work`, which it starts after this share of the kubelet's period.
    fn time(&self, phase: f64, work: impl FnOnce()) -> f64 {
        self.meter.calm_down();
        std::thread::sleep(KUBELET_PERIOD.mul_f64(phase));
        let started = Instant::now();
        work();
        started.elapsed().as_secs_f64()
    }

    /// Sends requests through the ingress controller until an app answers with this value, and with the webhook's mark.
    fn until_served(&self, app: usize, value: &str) {
        let get = || -> std::io::Result<String> {
            let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
            stream.set_read_timeout(Some(Duration::from_millis(200)))?;
            stream.write_all(format!("GET / HTTP/1.0\r\nhost: app{app}.test\r\n\r\n").as_bytes())?;
            let mut response = String::new();
            stream.read_to_string(&mut response)?;
            Ok(response)
        };
        let started = Instant::now();
        while !get().is_ok_and(|response| response.ends_with(&format!("{value} marked\n"))) {
            assert!(started.elapsed() < SERVING_TIMEOUT, "app{app} answers {:?}", get());
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
