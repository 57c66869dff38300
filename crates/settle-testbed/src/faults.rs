//! Breaks the processes of a local cluster, and brings them back.

use std::path::PathBuf;

use serde_json::Value;

use crate::{Cluster, eventually, run::send_signal};

impl Cluster {
    /// Sends SIGKILL to the container with this id, as it appears in a pod's status.
    pub fn kill_container(&self, id: &str) {
        let id = id.trim_start_matches("containerd://");
        let socket = self.node_file("run/containerd/containerd.sock");
        self.shell(&format!("ctr -a {} -n k8s.io tasks kill --signal KILL {id}", socket.display()));
    }

    /// Sends a signal, such as `STOP`, to the kubelet of a [`Cluster::with_own_kubelet`].
    pub fn signal_kubelet(&self, signal: &str) {
        let is_kubelet = |pid: &String| {
            std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "kubelet\n")
        };
        send_signal(signal, &self.processes(Self::NAME).into_iter().find(is_kubelet).unwrap());
    }

    /// Removes the CNI configuration from the node of a [`Cluster::with_own_kubelet`], and waits until the
    /// node is not ready.
    pub fn lose_network_plugin(&self) {
        std::fs::remove_file(self.node_file("etc/cni/net.d/10-settle.conflist")).unwrap();
        self.kubectl("wait node/node-1 --for condition=Ready=false --timeout 2m");
    }

    /// Returns a path through which this process reaches the file `path` in the first node's root filesystem.
    fn node_file(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root/{path}", self.node_init()).into()
    }

    /// Returns the id of the first process in the first node's PID namespace.
    fn node_init(&self) -> String {
        let record = self.shared.unwrap_or(self).state_dir(Self::NAME).join("run/node-node-1.init");
        let init: Value = serde_json::from_slice(&std::fs::read(record).unwrap()).unwrap();
        init["pid"].to_string()
    }

    /// Kills the node of a [`Cluster::with_own_kubelet`] with all its containers, as a power cut would.
    pub fn kill_node(&self) {
        let pid = self.node_init();
        send_signal("KILL", &pid);
        until_it_has_exited(&pid);
    }

    /// Kills a process of a [`Cluster::fresh`], named as in its `state.json`, and waits until it is gone.
    pub fn kill(&self, process: &str) {
        let pid = self.state(Self::NAME)["processes"][process]["pid"].to_string();
        self.signal(Self::NAME, process, "KILL");
        until_it_has_exited(&pid);
    }

    /// Restarts those processes of a [`Cluster::fresh`] that have stopped.
    pub fn revive(&self) {
        self.settle("up -f test.yaml --no-wait").exits(0);
    }

    /// Copies the data of etcd as it is at one moment.
    pub fn back_up_etcd(&self) {
        let data = self.state_dir(Self::NAME).join("etcd");
        self.signal(Self::NAME, "etcd", "STOP");
        self.shell(&format!("rm -rf backup; cp -a '{}' backup", data.display()));
        self.signal(Self::NAME, "etcd", "CONT");
    }

    /// Kills the control plane, and gives etcd the data of [`Self::back_up_etcd`]. Resource versions go backwards.
    pub fn restore_etcd(&self) {
        for process in ["scheduler", "controllers", "apiServer", "etcd"] {
            self.kill(process);
        }
        let data = self.state_dir(Self::NAME).join("etcd");
        self.shell(&format!("rm -r '{0}'; mv backup '{0}'", data.display()));
    }
}

fn until_it_has_exited(pid: &str) {
    let is_dead = |status: String| status.contains("(zombie)") && status.contains("Threads:\t1\n");
    eventually("it has exited", || {
        std::fs::read_to_string(format!("/proc/{pid}/status")).map_or(true, is_dead).then_some(())
    });
}
