//! Decides which kind of nodes a local cluster gets. The decision is made once, when the cluster is created.

use settle_core::{
    Error, Location, Result, cluster_file,
    cluster_file::{ClusterFile, local::NodeChoice},
    event::Reporter,
};

use super::real::Missing;

/// The hint for a user who wants the other kind of nodes than the cluster has.
pub(super) const HOW_TO_CHANGE_KIND: &str =
    "a cluster keeps its kind of nodes; to change it, run `settle down`, which deletes its data";

/// Whether a cluster's nodes run containers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NodeKind {
    Real,
    Simulated,
}

/// What the cluster file says about the kind of nodes.
pub(super) struct KindChoice {
    nodes: Option<NodeChoice>,
    pub(super) may_be_real: bool,
    /// The place of `nodes` in the file, for errors.
    at: Location,
    /// The fields that the file sets and that only real nodes use.
    ignored: Vec<&'static str>,
    reporter: Reporter,
    /// True once the user has been told why `nodes: auto` gives simulated nodes, which happens only once in a
    /// run.
    has_explained: bool,
}

impl KindChoice {
    pub(super) fn new(file: &ClusterFile, spec: &cluster_file::LocalSpec, reporter: &Reporter) -> Self {
        Self {
            nodes: spec.nodes,
            may_be_real: spec.may_have_real_nodes(),
            at: file.locate("/spec/provider/local/nodes"),
            ignored: spec.fields_for_real_nodes(),
            reporter: reporter.clone(),
            has_explained: false,
        }
    }

    /// Returns the kind for a new cluster whose file allows real nodes. If anything is `missing` for them,
    /// `nodes: real` fails and `nodes: auto` falls back to simulated nodes with a warning.
    pub(super) fn for_new_cluster(&mut self, missing: &[Missing]) -> Result<NodeKind> {
        if missing.is_empty() {
            return Ok(NodeKind::Real);
        }
        if self.nodes == Some(NodeChoice::Real) {
            return Err(Missing::refusal(missing)
                .at(&self.at)
                .hint("with `nodes: auto`, they are simulated instead"));
        }
        let message = format!("simulating the nodes, since real ones need {}", Missing::list(missing));
        self.explain(message, Reporter::warn);
        Ok(NodeKind::Simulated)
    }

    /// Returns the `kind` that an existing cluster has, and fails if the file asks for the other one.
    pub(super) fn keep(&mut self, kind: NodeKind) -> Result<NodeKind> {
        let refuse = |has: &str| {
            Error::input(format!("this cluster has {has} nodes")).at(&self.at).hint(HOW_TO_CHANGE_KIND)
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

    /// Tells the user why the nodes are simulated and which fields they ignore, unless that was said before.
    fn explain(&mut self, mut message: String, report: fn(&Reporter, String)) {
        if !self.ignored.is_empty() {
            message += &format!("; they ignore `{}`", self.ignored.join("` and `"));
        }
        if !self.has_explained {
            self.has_explained = true;
            report(&self.reporter, message);
        }
    }
}
