//! The cluster as a run sees it, and verdicts that take the surroundings into account.

use serde_json::Value;
use settle_core::{
    Json,
    event::Reporter,
    kinds,
    verdict::{self, Context, Promise, Verdict},
};
use settle_kube::{
    Client, Discovery, Resource, Scope,
    cache::{Cache, Feed, FeedId, Status},
};
use settle_providers::local::NO_CONTAINERS;

pub(super) struct View {
    pub(super) client: Client,
    pub(super) discovery: Discovery,
    pub(super) cache: Cache,
    pub(super) reporter: Reporter,
}

/// A feed that a verdict depends on has nothing to say right now.
struct NotYet;

impl View {
    pub(super) fn new(client: &Client, discovery: Discovery, reporter: &Reporter) -> Self {
        Self { client: client.clone(), discovery, cache: Cache::new(client), reporter: reporter.clone() }
    }

    /// The verdict on an object's last known state. `None` while it or its surroundings cannot be seen.
    pub(super) fn judge(
        &mut self,
        resource: &Resource,
        feed: FeedId,
        namespace: &str,
        name: &str,
    ) -> Option<Verdict> {
        let mut context = self.context(resource, feed, namespace, name).ok()?;
        let entry = self.cache[feed].entry(namespace, name).filter(|_| self.cache[feed].is_current())?;
        context.age = Some(entry.since.elapsed());
        let verdict = verdict::judge(&entry.object, &context);
        if verdict.reason.contains(NO_CONTAINERS) {
            return Some(Verdict::failed("a pod serves it, and simulated nodes run no containers"));
        }
        Some(verdict)
    }

    /// Whether this kind's verdict reads other objects than its own.
    pub(super) fn reads_surroundings(resource: &Resource) -> bool {
        !kinds::is_built_in(&resource.kind)
            || matches!(resource.kind.pair(), ("apps", "DaemonSet") | ("", "PersistentVolumeClaim"))
    }

    fn context(
        &mut self,
        resource: &Resource,
        feed: FeedId,
        namespace: &str,
        name: &str,
    ) -> Result<Context, NotYet> {
        let mut context = Context::default();
        let object = &self.cache[feed].entry(namespace, name).ok_or(NotYet)?.object;
        match resource.kind.pair() {
            ("apps", "DaemonSet") if object["status"]["desiredNumberScheduled"].int() == 0 => {
                let nodes = self.look(Resource::v1(("", "Node")).within(""))?;
                context.has_nodes = nodes.map(|nodes| nodes.objects().any(has_joined));
            }
            ("", "PersistentVolumeClaim") if object["status"]["phase"] == "Pending" => {
                let class = object["spec"]["storageClassName"].text().to_owned();
                context.awaits_consumer = self.awaits_consumer(namespace, name, &class)?;
            }
            _ if !kinds::is_built_in(&resource.kind) => {
                let name = format!("{}.{}", resource.plural, resource.kind.group);
                let definitions = self.look(Resource::v1(kinds::CRD).within("").named(&name))?;
                context.promise = definitions
                    .and_then(|feed| feed.get("", &name))
                    .map(|crd| Promise::of(crd, &resource.version));
            }
            _ => {}
        }
        Ok(context)
    }

    fn awaits_consumer(&mut self, namespace: &str, claim: &str, class: &str) -> Result<Option<bool>, NotYet> {
        let Some(classes) = self.look(Resource::v1(("storage.k8s.io", "StorageClass")).within(""))? else {
            return Ok(None);
        };
        if !classes.get("", class).is_some_and(|class| class["volumeBindingMode"] == "WaitForFirstConsumer") {
            return Ok(Some(false));
        }
        let mounts = |pod: &Value| {
            pod["spec"]["volumes"]
                .items()
                .iter()
                .any(|volume| volume["persistentVolumeClaim"]["claimName"] == claim)
        };
        Ok(self.look(Resource::v1(("", "Pod")).within(namespace))?.map(|pods| !pods.objects().any(mounts)))
    }

    /// `None` if this user may not see it, which leaves the verdict to do without.
    fn look(&mut self, scope: Scope) -> Result<Option<&Feed>, NotYet> {
        let feed = self.cache.view(scope);
        match feed.status() {
            Status::Current => Ok(Some(feed)),
            Status::Refused(_) => Ok(None),
            Status::Loading | Status::Lost(_) => Err(NotYet),
        }
    }
}

/// A new node is tainted until it is ready, and DaemonSets do not count it meanwhile.
fn has_joined(node: &Value) -> bool {
    !node["spec"]["taints"].items().iter().any(|taint| taint["key"] == "node.kubernetes.io/not-ready")
}
