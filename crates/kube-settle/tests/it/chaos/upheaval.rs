//! Rounds in which something happens to the cluster itself: a crash, a hand edit, a node's death or a restore of etcd.
//!
//! A fault that strikes in the last moment of a run cannot be seen by anyone. So the run is held by its gates while the
//! fault strikes, and the gates open straight afterwards, when every status may still say that all is well.

use std::time::Duration;

use serde_json::json;
use settle_core::Json;
use settle_testbed::{Running, eventually};

use super::{Chaos, input::GATE_GROUP, pause_unless_it_ends};

impl Chaos<'_> {
    pub(super) fn round_with_upheaval(&mut self) {
        let fault = self.random.u8(..4);
        if fault == 0 {
            self.set_gates("Ready");
            self.cluster.back_up_etcd();
        }
        self.set_gates("Creating");
        // Without an edit, nothing but the fault stands between the run and its exit.
        if self.random.bool() {
            self.edit();
        } else {
            self.input.only = None;
            self.input.write(self.cluster);
        }
        let mut run = self.start();
        run.until_it_says("phase is Creating");
        eventually("every app serves", || {
            assert!(run.is_running(), "{}\n{}", self.story, run.output());
            self.observer.wrong_answers(&self.input).is_empty().then_some(())
        });
        pause_unless_it_ends(&mut run, self.random.u64(..6000));

        let apps: Vec<&str> = self.input.selected().map(|app| app.name).collect();
        match (fault, self.random.choice(apps)) {
            (0, _) => self.restore_etcd(run),
            (1, Some(app)) => self.crash(app, run),
            (2, Some(app)) => self.edit_by_hand(app, run),
            _ => self.kill_node(run),
        }
    }

    fn set_gates(&self, phase: &str) {
        for gate in ["gate-0", "gate-1"] {
            self.cluster.set_status(&format!("widgets.{GATE_GROUP} {gate}"), &json!({"phase": phase}));
        }
    }

    fn crash(&mut self, app: &str, run: Running) {
        self.tell(&format!("crash a container of {app}"));
        self.cluster.kubectl(&format!("rollout status deployment/{app} --timeout 2m"));
        let pods = self.cluster.get(&format!("pods -l app={app}"))["items"].take();
        let pod = pods.items().iter().find(|pod| !pod.is_terminating()).unwrap();
        let before = &pod["status"]["containerStatuses"][0];
        self.cluster.kill_container(before["containerID"].text());
        eventually("the kubelet has noticed", || {
            let now = &self.cluster.get(&format!("pod {}", pod.name()))["status"]["containerStatuses"][0];
            (now["state"] != before["state"]).then_some(())
        });
        self.set_gates("Ready");
        self.check(run);
        // The kubelet waits longer after each crash of one pod, which would make later rounds slow.
        self.cluster.kubectl(&format!("delete pod {}", pod.name()));
        self.run_again();
    }

    fn edit_by_hand(&mut self, app: &str, run: Running) {
        let edits = [
            format!(r#"patch configmap {app} -p {{"data":{{"version":"hand"}}}}"#),
            format!("scale deployment {app} --replicas 0"),
            format!("set env deployment {app} version=hand"),
        ];
        let edit = self.random.choice(edits).unwrap();
        self.tell(&edit);
        self.cluster.kubectl(&edit);
        if edit.starts_with("patch") {
            self.cluster.kubectl(&format!("delete pods -l app={app}"));
        }
        self.set_gates("Ready");
        self.check_unless_it_fails(run);
        if edit.starts_with("set env") {
            self.cluster.kubectl(&format!("set env deployment {app} version-"));
        }
        self.run_again();
    }

    /// A node that has only just died still has a live lease, so only a check can show that its pods are gone. A round
    /// without checks moves on to the time when the lease has run out, and the control plane has yet to act on that.
    fn kill_node(&mut self, mut run: Running) {
        self.tell("kill the node");
        self.cluster.kill_node();
        if !self.input.has_checks {
            self.cluster.renew_node_lease("node-1", Duration::from_secs(41), 40);
        }
        self.set_gates("Ready");
        pause_unless_it_ends(&mut run, self.random.u64(500..2000));
        if !run.is_running() {
            self.check(run);
            return self.run_again_after_revival();
        }
        let revival = self.cluster.start("up -f test.yaml --no-wait");
        self.check(run);
        revival.finish().exits(0);
    }

    /// Goes back to the time before this round, with the gates open. Every process is restarted, as Kubernetes advises.
    fn restore_etcd(&mut self, mut run: Running) {
        self.tell("restore etcd");
        self.cluster.kill_node();
        self.cluster.restore_etcd();
        // A run that lives through the restore finds its lease gone. A new one has only the restored statuses to go by.
        if self.random.u8(..4) > 0 {
            self.tell("start a new run");
            drop(run);
            run = self.start();
        }
        let revival = self.cluster.start("up -f test.yaml --no-wait");
        self.check_unless_it_fails(run);
        revival.finish().exits(0);
        self.run_again();
    }

    /// A run may rightly fail once someone has undone its work.
    fn check_unless_it_fails(&mut self, mut run: Running) {
        pause_unless_it_ends(&mut run, 240_000);
        if run.has_succeeded() {
            self.check(run);
        } else {
            let outcome = run.finish();
            self.tell(&format!("the run fails: {}", outcome.error().lines().take(3).collect::<String>()));
            assert_eq!(outcome.code, Some(1), "{}\n{outcome}", self.story);
        }
    }

    fn run_again_after_revival(&mut self) {
        self.cluster.revive();
        self.run_again();
    }

    fn run_again(&mut self) {
        let run = self.start();
        self.check(run);
    }
}
