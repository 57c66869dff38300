//! Decides whose logs to follow, by watching the pods of the objects that a run has applied.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use serde_json::Value;
use settle_core::{Json, ObjectId, event::Reporter, kinds, mask::Mask, pod_spec, selector};
use settle_kube::cache::{CacheEvent, StoreId};

use super::task::{Container, LogTask};
use crate::{
    options::LogScope,
    view::{ClusterView, NotSynced},
};

/// At most this many logs are followed at a time. The rest wait their turn.
const MAX_OPEN_LOGS: usize = 48;
/// At most this many of those may be of containers that are meant to keep running, so that Jobs always get their turn.
const MAX_ENDLESS_LOGS: usize = 32;

/// An object that has pods, or is one.
pub(crate) struct LogSource {
    pub(crate) id: ObjectId,
    /// The store that holds the object itself.
    pub(crate) store: StoreId,
    /// It is a Job or a hook.
    pub(crate) is_task: bool,
    pub(crate) is_written: bool,
}

/// Which pods of a store belong to one source.
enum Pods {
    Named(String),
    Matching(Value),
}

pub(crate) struct LogTracker {
    scope: LogScope,
    reporter: Reporter,
    /// When the run began, in whole seconds by the API server's clock.
    run_began: i64,
    input_mask: Arc<Mask>,
    /// The sources whose pods are not in view yet.
    unwatched: Vec<LogSource>,
    watched: HashMap<StoreId, Vec<(Pods, LogSource)>>,
    seen: HashSet<Container>,
    queue: VecDeque<LogTask>,
    /// The containers that are queued or followed, each with whether it has exited.
    unfinished: HashMap<Container, bool>,
    endless_logs: usize,
}

impl LogTracker {
    /// `input` has the run's manifests, whose Secrets no log may show.
    pub(crate) fn new<'a>(
        scope: LogScope,
        input: impl IntoIterator<Item = &'a Value>,
        view: &ClusterView,
        reporter: &Reporter,
    ) -> Self {
        let scope = if view.has_simulated_nodes { LogScope::None } else { scope };
        Self {
            scope,
            reporter: reporter.clone(),
            run_began: view.environment.server_time.as_second(),
            input_mask: Mask::of_secrets(input.into_iter().filter(|_| scope != LogScope::None)).into(),
            unwatched: Vec::new(),
            watched: HashMap::new(),
            seen: HashSet::new(),
            queue: VecDeque::new(),
            unfinished: HashMap::new(),
            endless_logs: 0,
        }
    }

    /// Hides these further values.
    pub(crate) fn also_mask(&mut self, mask: &Mask) {
        Arc::make_mut(&mut self.input_mask).extend(mask);
    }

    /// Starts to watch the pods of these new sources, and of earlier ones that could not be watched then.
    pub(crate) fn watch(&mut self, mut sources: Vec<LogSource>, view: &ClusterView) {
        sources
            .retain(|source| self.scope == LogScope::All || (self.scope == LogScope::Jobs && source.is_task));
        sources.append(&mut self.unwatched);
        for source in sources {
            match pods_of(&source, view) {
                Err(NotSynced) => self.unwatched.push(source),
                Ok(None) => {}
                Ok(Some((store, pods))) => {
                    self.watched.entry(store).or_default().push((pods, source));
                    self.on_event(&CacheEvent { store, key: None }, view);
                }
            }
        }
    }

    pub(crate) fn on_event(&mut self, event: &CacheEvent, view: &ClusterView) {
        if !self.watched.contains_key(&event.store) {
            return;
        }
        let store = &view.stores[event.store];
        let pods: Vec<&Value> = match &event.key {
            Some((namespace, name)) => store.get(namespace, name).into_iter().collect(),
            None => store.objects().collect(),
        };
        for pod in pods {
            let owns = |(pods, _): &&(Pods, LogSource)| match pods {
                Pods::Named(name) => pod.name() == name,
                Pods::Matching(selector) => selector::matches(selector, &pod["metadata"]["labels"]),
            };
            if let Some(is_task) =
                self.watched[&event.store].iter().find(owns).map(|(_, source)| source.is_task)
            {
                self.on_pod(pod, is_task);
            }
        }
    }

    /// Returns the logs to start following. The caller must report the end of each to [`Self::on_end`].
    pub(crate) fn take_due(&mut self) -> Vec<LogTask> {
        let open = self.unfinished.len() - self.queue.len();
        self.queue.drain(..self.queue.len().min(MAX_OPEN_LOGS - open)).collect()
    }

    pub(crate) fn on_end(&mut self, container: &Container) {
        self.unfinished.remove(container);
    }

    /// Returns true if a container that has exited may have printed more than has been reported.
    pub(crate) fn is_behind(&self) -> bool {
        self.unfinished.values().any(|has_exited| *has_exited)
            || self.unwatched.iter().any(|source| source.is_task && source.is_written)
    }

    /// Makes the run wait no longer for the logs that it is behind with.
    pub(crate) fn stop_waiting(&mut self) {
        self.unwatched.clear();
        self.unfinished.values_mut().for_each(|has_exited| *has_exited = false);
    }

    fn on_pod(&mut self, pod: &Value, is_task: bool) {
        let id = ObjectId::of(pod);
        let is_new = pod["metadata"]["creationTimestamp"]
            .time()
            .is_some_and(|time| time.as_second() >= self.run_began);
        for status in pod_spec::container_statuses(pod) {
            let has_exited = status["state"]["terminated"].is_object();
            let is_running = status["state"]["running"].is_object();
            let container = Container {
                pod: id.clone(),
                pod_uid: pod.uid().into(),
                name: status["name"].text().into(),
                restarts: status["restartCount"].int(),
            };
            if let Some(known) = self.unfinished.get_mut(&container) {
                *known = has_exited;
            }
            let is_wanted = (is_running && (is_new || is_task)) || (has_exited && is_new);
            if is_wanted && self.seen.insert(container.clone()) && (is_task || self.admits_endless_log()) {
                let configs =
                    pod_spec::config_refs(&pod["spec"], &id.namespace).into_iter().map(|config| config.id);
                self.unfinished.insert(container.clone(), has_exited);
                self.queue.push_back(LogTask {
                    container,
                    secrets: configs.filter(|config| config.kind.pair() == kinds::SECRET).collect(),
                    input_mask: self.input_mask.clone(),
                    reporter: self.reporter.clone(),
                });
            }
        }
    }

    fn admits_endless_log(&mut self) -> bool {
        self.endless_logs += 1;
        if self.endless_logs == MAX_ENDLESS_LOGS + 1 {
            self.reporter
                .note(format!("apart from Jobs, only the logs of {MAX_ENDLESS_LOGS} containers are shown"));
        }
        self.endless_logs <= MAX_ENDLESS_LOGS
    }
}

/// Returns the store that holds the pods of a source, or `None` if it has none to show or they may not be listed.
fn pods_of(source: &LogSource, view: &ClusterView) -> Result<Option<(StoreId, Pods)>, NotSynced> {
    let LogSource { id, store, is_written, .. } = source;
    if id.kind.pair() == kinds::POD {
        return Ok(Some((*store, Pods::Named(id.name.clone()))));
    }
    let Some(live) = view.stores[*store].get(&id.namespace, &id.name) else { return Ok(None) };
    let has_ended = live.true_condition("Complete").or(live.true_condition("Failed")).is_some();
    if has_ended && !is_written {
        return Ok(None);
    }
    Ok(view.watch_pods_of(live)?.zip(selector::of_pods(live).map(Pods::Matching)))
}
