//! Which kind of nodes a local cluster gets. It is decided once, when the cluster is made.

use settle_core::{
    Error, Location, Result,
    cluster_file::{self, ClusterFile, local::NodeChoice},
    event::Reporter,
};

use super::real::Missing;

pub(super) const HOW_TO_CHANGE: &str =
    "a cluster keeps its kind of nodes; to change it, run `settle down`, which deletes its data";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NodeKind {
    Real,
    Simulated,
}

/// What the cluster file says about the kind.
pub(super) struct Choice {
    nodes: Option<NodeChoice>,
    at: Location,
    /// The fields of the file that simulated nodes ignore.
    ignored: Vec<&'static str>,
    reporter: Reporter,
    /// Whether the user has been told why `auto` gives simulated nodes.
    has_explained: bool,
}

impl Choice {
    pub(super) fn new(file: &ClusterFile, spec: &cluster_file::LocalSpec, reporter: &Reporter) -> Self {
        Self {
            nodes: spec.nodes,
            at: file.locate("/spec/provider/local/nodes"),
            ignored: spec.fields_for_real_nodes(),
            reporter: reporter.clone(),
            has_explained: false,
        }
    }

    pub(super) fn may_be_real(&self) -> bool {
        matches!(self.nodes, Some(NodeChoice::Real | NodeChoice::Auto))
    }

    /// For a file that [`Self::may_be_real`], on a machine that lacks these things.
    pub(super) fn for_new_cluster(&mut self, missing: &[Missing]) -> Result<NodeKind> {
        if missing.is_empty() {
            return Ok(NodeKind::Real);
        }
        if self.nodes == Some(NodeChoice::Real) {
            return Err(Missing::refusal(missing)
                .at(&self.at)
                .hint("with `nodes: auto`, they are simulated instead"));
        }
        let needs: Vec<String> = missing.iter().map(Missing::to_string).collect();
        let message = format!("simulating the nodes, since real ones need {}", needs.join(" and "));
        self.explain(message, Reporter::warn);
        Ok(NodeKind::Simulated)
    }

    /// Refuses a file that asks for the other kind than the cluster has.
    pub(super) fn keep(&mut self, kind: NodeKind) -> Result<NodeKind> {
        let refuse = |has: &str| {
            Error::input(format!("this cluster has {has} nodes")).at(&self.at).hint(HOW_TO_CHANGE)
        };
        match (self.nodes, kind) {
            (Some(NodeChoice::Real), NodeKind::Simulated) => return Err(refuse("simulated")),
            (Some(NodeChoice::Simulated), NodeKind::Real) => return Err(refuse("real")),
            (Some(NodeChoice::Auto), NodeKind::Simulated) => {
                let message = "this cluster keeps its simulated nodes until `settle down`".to_owned();
                self.explain(message, Reporter::note);
            }
            _ => {}
        }
        Ok(kind)
    }

    fn explain(&mut self, mut message: String, say: fn(&Reporter, String)) {
        if !self.ignored.is_empty() {
            message += &format!("; they ignore `{}`", self.ignored.join("` and `"));
        }
        if !std::mem::replace(&mut self.has_explained, true) {
            say(&self.reporter, message);
        }
    }
}
