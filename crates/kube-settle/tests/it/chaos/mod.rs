//! Seeded runs on a real node under random faults, with an observer checking every exit 0.
//!
//! Half of the rounds have faults in the cluster itself; see [`upheaval`]. The others have faults in the way to it, and
//! in Settle. Each of those starts with the scheduler stopped, so no new pod can turn ready. That keeps the run going while faults
//! strike, and keeps the cluster from catching up with an exit that came too early.

mod input;
mod observer;
mod upheaval;

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use fastrand::Rng;
use settle_testbed::{Cluster, Fault, Proxy, Running, eventually, manifests::*, rounds, seed};

use self::{
    input::{GATE_GROUP, Input},
    observer::Observer,
};
use crate::SETTLE;

struct Chaos<'a> {
    cluster: &'a Cluster,
    proxy: Proxy,
    input: Input,
    observer: Observer<'a>,
    random: Rng,
    /// What has happened in this round, to tell if a check fails.
    story: String,
}

fn until_it_says_or_ends(run: &mut Running, text: &str) {
    eventually(text, || (run.output().stderr.contains(text) || !run.is_running()).then_some(()));
}

/// Lets some time pass, which chooses a moment or a length and waits for nothing.
fn pause_unless_it_ends(run: &mut Running, milliseconds: u64) {
    let end = Instant::now() + Duration::from_millis(milliseconds);
    while run.is_running() && Instant::now() < end {
        sleep(Duration::from_millis(2));
    }
}

impl Chaos<'_> {
    fn tell(&mut self, event: &str) {
        self.story += &format!("\n  {event}");
    }

    fn edit(&mut self) {
        let edits = self.input.edit(&mut self.random, &self.observer.adopted);
        self.tell(&edits);
        self.input.write(self.cluster);
    }

    fn start(&mut self) -> Running {
        self.observer.run_starts(&self.input);
        let mut run = self.cluster.start(&format!("up -f chaos.yaml --yes -v {}", self.input.flags()));
        // By its first request, it has read its input.
        until_it_says_or_ends(&mut run, "GET");
        run
    }

    fn check(&mut self, run: Running) {
        let outcome = run.finish();
        assert_eq!(outcome.code, Some(0), "{}\n{outcome}", self.story);
        assert_eq!(self.observer.findings(&self.input, &outcome), [""; 0], "{}\n{outcome}", self.story);
        self.input.run_has_succeeded();
    }

    /// Does to the ConfigMap of one app what other people and another set might do between two runs.
    fn interfere(&mut self) {
        let Some(name) = self.random.choice(self.observer.own_config_maps()) else { return };
        match self.random.u8(..8) {
            _ if self.observer.marked.contains(&name) && !self.input.has(&name) => {
                self.tell(&format!("delete the marked {name} by hand"));
                self.observer.delete_by_hand(&name);
            }
            0 | 1 => {
                self.tell(&format!("mark {name}"));
                self.cluster.kubectl(&format!("annotate configmap {name} helm.sh/resource-policy=keep"));
                self.observer.marked.insert(name);
            }
            2 if self.observer.adopted.is_none() && !self.observer.marked.contains(&name) => {
                self.tell(&format!("the second set adopts {name}"));
                self.input.remove(&name);
                self.observer.adopted = Some(name);
                self.apply_second_set();
            }
            3 => {
                self.tell(&format!("the second set reads {name}"));
                self.observer.borrowed = Some(name);
                self.apply_second_set();
            }
            4 => {
                self.tell("the second set lets go");
                self.observer.second_set_lets_go();
                self.apply_second_set();
            }
            _ => {}
        }
    }

    fn apply_second_set(&self) {
        let adopted = self.observer.adopted.as_ref().map(|name| config_map(name, "version: theirs"));
        let reads = self
            .observer
            .borrowed
            .as_ref()
            .map(|name| format!("envFrom: [{{configMapRef: {{name: {name}}}}}]"));
        let reader = workload("Deployment", "second", "replicas: 0", &reads.unwrap_or_default(), "");
        self.cluster.write("second.yaml", reader + &adopted.unwrap_or_default());
        self.cluster.settle("apply -f second.yaml --name second --adopt --prune").exits(0);
    }

    fn round(&mut self) {
        self.interfere();
        self.input.has_checks = self.random.u8(..3) == 0;
        if self.input.has_checks {
            self.tell("with checks");
        }
        if self.random.bool() { self.round_with_upheaval() } else { self.round_with_outages() }
    }

    fn round_with_outages(&mut self) {
        self.cluster.signal(Cluster::NAME, "scheduler", "STOP");
        self.edit();
        let mut run = self.start();
        let mut moves: Vec<Option<u8>> =
            (0..self.random.usize(1..=3)).map(|_| Some(self.random.u8(..20))).collect();
        moves.insert(self.random.usize(1..=moves.len()), None);
        for choice in moves {
            pause_unless_it_ends(&mut run, self.random.u64(..150) * self.random.u64(1..=10));
            if choice.is_none() {
                until_it_says_or_ends(&mut run, " pods ");
            }
            if !run.is_running() {
                self.check(run);
                self.edit();
                run = self.start();
            }
            match choice {
                None => {
                    self.tell("let pods start");
                    self.cluster.signal(Cluster::NAME, "scheduler", "CONT");
                }
                Some(choice @ 0..2) => {
                    let process = ["apiServer", "etcd"][usize::from(choice)];
                    self.tell(&format!("kill {process}"));
                    self.cluster.kill(process);
                    self.cluster.revive();
                }
                Some(2..11) => {
                    let fault = self.random.choice(Fault::ALL).unwrap();
                    self.tell(&format!("{fault:?}"));
                    self.proxy.inject(fault);
                    pause_unless_it_ends(&mut run, self.random.u64(..400));
                    self.proxy.heal();
                }
                Some(choice) => {
                    self.tell("kill settle");
                    drop(run);
                    if choice >= 15 {
                        self.edit();
                    }
                    run = self.start();
                }
            }
        }
        self.check(run);
    }
}

#[test]
fn no_exit_0_is_false_and_nothing_is_wrongly_deleted_or_left() {
    let Some(cluster) = Cluster::with_own_kubelet(SETTLE) else { return };
    let mut chaos = Chaos {
        cluster: &cluster,
        proxy: Proxy::start(&cluster, "proxied", "h2"),
        input: Input::new(),
        observer: Observer::new(&cluster),
        random: Rng::with_seed(seed(10)),
        story: String::new(),
    };
    cluster.put(&widget_crd(GATE_GROUP, "Namespaced", "subresources: {status: {}}"));
    cluster.kubectl(&format!("wait --for condition=Established crd/widgets.{GATE_GROUP}"));
    chaos.input.write(&cluster);
    chaos.apply_second_set();
    let run = chaos.start();
    chaos.check(run);
    for round in 0..rounds(6) {
        chaos.story = format!("round {round}:");
        chaos.round();
        println!("{}", chaos.story);
    }
}
