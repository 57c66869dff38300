//! The verdict on the cluster itself.

use settle_core::{Json, verdict::Verdict};
use settle_kube::{Health, Resource};

use super::view::View;

pub(super) struct ClusterCheck {
    nodes: usize,
    verdict: Option<Verdict>,
}

impl ClusterCheck {
    pub(super) fn new(nodes: usize) -> Self {
        Self { nodes, verdict: None }
    }

    pub(super) fn update(&mut self, view: &mut View) {
        let Some(verdict) = self.judge(view) else { return };
        if self.verdict.as_ref() != Some(&verdict) {
            view.reporter.cluster(verdict.state, &verdict.reason);
            self.verdict = Some(verdict);
        }
    }

    fn judge(&self, view: &mut View) -> Option<Verdict> {
        match *view.client.health().borrow() {
            Health::Unknown => return None,
            Health::Ready if self.nodes == 0 => return Some(Verdict::ready("the API server is ready")),
            Health::Ready => {}
            _ => return Some(Verdict::pending("the API server is not ready")),
        }
        let nodes = view.cache.view(Resource::v1(("", "Node")).within(""));
        if matches!(nodes.status(), settle_kube::cache::Status::Loading) {
            return None;
        }
        let ready = nodes
            .objects()
            .filter(|node| nodes.is_current() && node.true_condition("Ready").is_some())
            .count();
        let progress = format!("nodes {ready}/{}", self.nodes);
        Some(if ready >= self.nodes { Verdict::ready(progress) } else { Verdict::pending(progress) })
    }

    pub(super) fn is_ready(&self) -> bool {
        self.shortfall().is_none() && self.verdict.is_some()
    }

    pub(super) fn shortfall(&self) -> Option<String> {
        self.verdict.as_ref().filter(|verdict| !verdict.state.passes()).map(|verdict| verdict.reason.clone())
    }
}
