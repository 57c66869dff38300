//! Judges the cluster after each exit 0. It knows the input, asks each app and reads with kubectl, and knows nothing of
//! Settle's records.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use settle_core::Json;
use settle_testbed::{Cluster, Outcome, Running, manifests::config_map};

use super::input::{App, Input};

/// An object's kind and name.
type Key = (String, String);

pub(super) struct Observer<'a> {
    cluster: &'a Cluster,
    /// The ConfigMaps and Deployments as they were at the last exit 0.
    objects: BTreeMap<Key, Value>,
    /// For each app that has been in the input since the last whole run, the addons that it has been in.
    addons: BTreeMap<&'static str, BTreeSet<usize>>,
    /// The apps that a run has had a reason to prune since the last exit 0.
    prunable: BTreeSet<&'static str>,
    /// By the UID of each Deployment, its config and its pod template at the last exit 0.
    templates: HashMap<String, (u8, Value)>,
    /// The ConfigMaps that are marked to keep.
    pub(super) marked: BTreeSet<String>,
    /// The ConfigMap that the second set has adopted.
    pub(super) adopted: Option<String>,
    /// The ConfigMap that the second set's Deployment reads.
    pub(super) borrowed: Option<String>,
}

fn key(kind: &str, name: &str) -> Key {
    (kind.into(), name.into())
}

impl<'a> Observer<'a> {
    pub(super) fn new(cluster: &'a Cluster) -> Self {
        cluster.put(&config_map("foreign", "version: theirs"));
        Self {
            cluster,
            objects: BTreeMap::from([(key("ConfigMap", "foreign"), cluster.get("configmap foreign"))]),
            addons: BTreeMap::new(),
            prunable: BTreeSet::new(),
            templates: HashMap::new(),
            marked: BTreeSet::new(),
            adopted: None,
            borrowed: None,
        }
    }

    /// Returns the names of the ConfigMaps that the first set has made for its apps and still has.
    pub(super) fn own_config_maps(&self) -> Vec<String> {
        let names = self.addons.keys().map(|name| name.to_string());
        let is_own = |name: &String| {
            self.objects.contains_key(&key("ConfigMap", name)) && self.adopted.as_ref() != Some(name)
        };
        names.filter(is_own).collect()
    }

    pub(super) fn delete_by_hand(&mut self, name: &str) {
        self.cluster.kubectl(&format!("delete configmap {name}"));
        self.objects.remove(&key("ConfigMap", name));
        self.marked.remove(name);
    }

    /// The second set stops reading a ConfigMap, and prunes the one that it has adopted unless its first reader is still there.
    pub(super) fn second_set_lets_go(&mut self) {
        self.borrowed = None;
        if let Some(name) = self.adopted.take_if(|name| !self.objects.contains_key(&key("Deployment", name)))
        {
            self.objects.remove(&key("ConfigMap", &name));
        }
    }

    /// Notes what a run with this input may delete.
    pub(super) fn run_starts(&mut self, input: &Input) {
        for app in &input.apps {
            self.addons.entry(app.name).or_default().insert(app.addon);
        }
        for (name, addons) in &self.addons {
            if !input.has(name) && input.only.is_none_or(|only| addons.contains(&only)) {
                self.prunable.insert(name);
            }
        }
    }

    /// Returns all that is wrong with the cluster, given that the `run` with this input has just ended with exit 0.
    pub(super) fn findings(&mut self, input: &Input, run: &Outcome) -> Vec<String> {
        // The apps are asked first, so that nothing gives them time to catch up.
        let mut findings = self.wrong_answers(input);
        let listed = self.cluster.get("deployments,configmaps")["items"].take();
        let keyed =
            listed.items().iter().map(|object| (key(object["kind"].text(), object.name()), object.clone()));
        let before = std::mem::replace(&mut self.objects, keyed.collect());

        for (key, old) in &before {
            let is_deleted = self.objects.get(key).is_none_or(|object| object.uid() != old.uid());
            if is_deleted && (self.is_protected(key) || !self.prunable.contains(key.1.as_str())) {
                findings.push(format!("{key:?} was wrongly deleted"));
            }
        }
        if before[&key("ConfigMap", "foreign")] != self.objects[&key("ConfigMap", "foreign")] {
            findings.push("the foreign ConfigMap was changed".into());
        }
        for app in input.selected() {
            findings.extend(self.fault_in(app).map(|fault| format!("{} {fault}", app.name)));
        }
        // A run cannot delete its lease if the API server fails just then. It must say so.
        if self.cluster.has("lease settle-cluster-chaos -n kube-system")
            && !run.stderr.contains("could not delete the lease")
        {
            findings.push("the lease has leaked".into());
        }
        if input.only.is_none() {
            let others = ["foreign", "kube-root-ca.crt", "second", "settle-set-second", "addon-0", "addon-1"];
            let is_expected =
                |key: &&Key| input.has(&key.1) || self.is_protected(key) || others.contains(&key.1.as_str());
            findings.extend(
                self.objects.keys().filter(|key| !is_expected(key)).map(|key| format!("{key:?} has leaked")),
            );
            self.addons.retain(|name, _| self.objects.contains_key(&key("ConfigMap", name)));
            self.addons.extend(input.apps.iter().map(|app| (app.name, BTreeSet::from([app.addon]))));
        }
        self.prunable.clear();
        findings
    }

    /// Sends a real request to each app at the same time, and describes the answers that are not what the input says.
    pub(super) fn wrong_answers(&self, input: &Input) -> Vec<String> {
        let ask = |app: &App| {
            let url = format!("/api/v1/namespaces/own/services/{}:80/proxy/", app.name);
            let request = Running::start(
                &mut self.cluster.kubectl_command(&format!("get --raw {url} --request-timeout 5s")),
            );
            (app.page(), request)
        };
        let requests: Vec<_> = input.selected().map(ask).collect();
        let answers = requests.into_iter().map(|(page, request)| (page, request.finish()));
        let wrong = answers.filter(|(page, answer)| answer.stdout.trim() != page);
        wrong
            .map(|(page, answer)| format!("expected {page}, and got {}{}", answer.stdout, answer.stderr))
            .collect()
    }

    fn is_protected(&self, (kind, name): &Key) -> bool {
        kind == "ConfigMap"
            && self.marked.iter().chain(&self.adopted).chain(&self.borrowed).any(|other| other == name)
    }

    fn fault_in(&mut self, app: &App) -> Option<&'static str> {
        let [config, deployment] =
            ["ConfigMap", "Deployment"].map(|kind| self.objects.get(&key(kind, app.name)));
        let (Some(config), Some(deployment)) = (config, deployment) else { return Some("is missing") };
        let status = &deployment["status"];
        let template = &deployment["spec"]["template"];
        let earlier = self.templates.insert(deployment.uid().into(), (app.config, template.clone()));
        if config["data"]["version"] != format!("v{}", app.config) {
            Some("has the wrong config")
        } else if earlier.is_some_and(|earlier| earlier.0 != app.config && earlier.1 == *template) {
            Some("has missed a restart")
        } else if status["observedGeneration"] != deployment["metadata"]["generation"] {
            Some("has a stale status")
        } else {
            let counts = ["replicas", "updatedReplicas", "availableReplicas"];
            counts.iter().any(|count| status[count] != app.replicas).then_some("is not rolled out")
        }
    }
}
