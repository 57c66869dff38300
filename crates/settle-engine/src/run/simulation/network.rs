//! What lies between the run and the cluster: watches with events on their way, and writes with answers on theirs.

use std::collections::VecDeque;

use fastrand::Rng;
use settle_kube::{
    ApiError, ListQuery,
    cache::{StoreId, StoreUpdate, SyncState},
    write::Outcome,
};
use tokio::time::Instant;

use super::cluster::{Cluster, is_selected};
use crate::{
    apply::{WriteRequest, WriteResult},
    run::messages::{Input, Request},
};

struct Watch {
    store: StoreId,
    query: ListQuery,
    /// A watch that is not connected misses every change until it lists again.
    is_connected: bool,
    /// Within one watch, updates keep their order.
    on_the_way: VecDeque<StoreUpdate>,
}

/// A write that the run has not had an answer to.
struct PendingWrite {
    request: Box<WriteRequest>,
    /// This is `None` until the cluster has carried the write out.
    answer: Option<Outcome>,
}

#[derive(Default)]
pub(super) struct Network {
    watches: Vec<Watch>,
    writes: Vec<PendingWrite>,
    /// The run has asked for the API server's uptime, and has had no answer.
    pub(super) owes_uptime: bool,
    /// The run is never told that a watch has broken. No real watcher does this. It shows that the simulation can fail.
    pub(super) hides_breaks: bool,
}

impl Network {
    pub(super) fn accept(&mut self, request: Request) {
        match request {
            Request::Watch(store, query) => {
                self.watches.push(Watch { store, query, is_connected: false, on_the_way: VecDeque::new() });
            }
            Request::Write(request) => self.writes.push(PendingWrite { request, answer: None }),
            Request::ReadUptime => self.owes_uptime = true,
            Request::FetchEvidence(_) | Request::Errand(_) => {}
            Request::Probe(_) | Request::FollowLog(_) | Request::Check(_) | Request::Discover { .. } => {
                panic!("there are no webhooks or checks here, and no kind is missing")
            }
        }
    }

    /// Puts the cluster's latest changes on their way to the watches that are connected.
    pub(super) fn pick_up_changes(&mut self, cluster: &mut Cluster) {
        for change in cluster.changes.drain(..) {
            for watch in &mut self.watches {
                if watch.is_connected && is_selected(&change.object, &watch.query) {
                    let object = change.object.clone();
                    let update = if change.is_deletion {
                        StoreUpdate::Deleted(object)
                    } else {
                        StoreUpdate::Changed(object)
                    };
                    watch.on_the_way.push_back(update);
                }
            }
        }
    }

    /// Has about half of the disconnected watches list again.
    pub(super) fn reconnect_some(&mut self, cluster: &Cluster, now: Instant, rng: &mut Rng) {
        for watch in self.watches.iter_mut().filter(|watch| !watch.is_connected && rng.bool()) {
            let (items, version) = cluster.list(&watch.query);
            let items = items.into_iter().map(Into::into).collect();
            watch.on_the_way.push_back(StoreUpdate::Listed { items, version, requested_at: now });
            watch.is_connected = true;
        }
    }

    /// Breaks each watch with the given probability. It loses some of the events that were on their way.
    pub(super) fn break_watches(&mut self, probability: f64, rng: &mut Rng) {
        for watch in &mut self.watches {
            if watch.is_connected && rng.f64() < probability {
                watch.is_connected = false;
                watch.on_the_way.truncate(rng.usize(..=watch.on_the_way.len()));
                if !self.hides_breaks {
                    watch.on_the_way.push_back(StoreUpdate::SyncState(SyncState::Lost(
                        ApiError::Unreachable("reset".into()),
                    )));
                }
            }
        }
    }

    /// Delivers some of what is on its way to each watch, so that watches overtake each other.
    pub(super) fn deliver_some(&mut self, rng: &mut Rng) -> Input {
        self.deliver(|waiting| rng.usize(..=waiting))
    }

    pub(super) fn deliver_all(&mut self) -> Input {
        self.deliver(|waiting| waiting)
    }

    /// Takes any one write a step further: either the cluster carries it out, or its answer reaches the run.
    pub(super) fn advance_a_write(&mut self, cluster: &mut Cluster, rng: &mut Rng) -> Option<Input> {
        let index = rng.choice(0..self.writes.len())?;
        let write = &mut self.writes[index];
        let Some(outcome) = write.answer.take() else {
            write.answer = Some(cluster.write(&write.request.write));
            return None;
        };
        let step = self.writes.swap_remove(index).request.step;
        Some(Input::Written(Box::new(WriteResult { step, outcome: Ok(outcome) })))
    }

    /// Loses every answer that is on its way. The client then repeats those writes.
    pub(super) fn lose_answers(&mut self) {
        for write in &mut self.writes {
            write.answer = None;
        }
    }

    fn deliver(&mut self, mut how_many: impl FnMut(usize) -> usize) -> Input {
        let mut updates = Vec::new();
        for watch in &mut self.watches {
            let count = how_many(watch.on_the_way.len());
            updates.extend(watch.on_the_way.drain(..count).map(|update| (watch.store, update)));
        }
        Input::Watched(updates)
    }
}
