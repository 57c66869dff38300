//! Breaks the cycles among a plan's edges and sorts its steps, or explains a cycle that cannot be broken.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashSet},
    mem,
};

use petgraph::{
    algo::{astar, has_path_connecting, kosaraju_scc},
    graph::{DiGraph, NodeIndex},
};

use super::{
    data::Plan,
    edge::{Edge, Gate, Priority, StepId},
    schedule::Schedule,
};
use crate::{Error, Result};

/// The plan as a graph. A node's index is its step, and an edge leads from `before` to `after`.
type Graph = DiGraph<(), Edge>;

/// Removes duplicate edges, drops those that would close a cycle, and sets `plan.order`. Returns the dropped
/// edges, or an error if a cycle has only required ones.
pub(super) fn sort(plan: &mut Plan) -> Result<Vec<Edge>> {
    let mut edges = mem::take(&mut plan.edges);
    // Firmer edges come first. They are added first, and of two equal edges the firmer one is kept.
    edges.sort_by_key(|edge| edge.reason.priority());
    let mut seen = HashSet::new();
    edges.retain(|edge| seen.insert((edge.before, edge.after, edge.gate)));

    let (on_cycles, others) = split_by_cycles(plan.steps(), edges);
    let mut graph = build(plan.steps(), &others);
    let mut dropped = Vec::new();
    for edge in on_cycles {
        let (before, after) = ends(&edge);
        if !has_path_connecting(&graph, after, before, None) {
            graph.add_edge(before, after, edge);
        } else if edge.reason.priority() == Priority::Required {
            return Err(cycle_error(plan, &graph, edge));
        } else {
            dropped.push(edge);
        }
    }
    plan.edges = graph.edge_weights().copied().collect();
    plan.edges.sort_by_key(|edge| (edge.after, edge.before, edge.gate));
    plan.order = order(plan);
    Ok(dropped)
}

fn ends(edge: &Edge) -> (NodeIndex, NodeIndex) {
    (NodeIndex::new(edge.before), NodeIndex::new(edge.after))
}

fn build(steps: usize, edges: &[Edge]) -> Graph {
    let mut graph = Graph::with_capacity(steps, edges.len());
    for _ in 0..steps {
        graph.add_node(());
    }
    graph.extend_with_edges(edges.iter().map(|edge| (ends(edge).0, ends(edge).1, *edge)));
    graph
}

/// Splits the edges into those that lie on some cycle, and the rest.
fn split_by_cycles(steps: usize, edges: Vec<Edge>) -> (Vec<Edge>, Vec<Edge>) {
    let mut component = vec![0; steps];
    for (index, members) in kosaraju_scc(&build(steps, &edges)).iter().enumerate() {
        for node in members {
            component[node.index()] = index;
        }
    }
    edges.into_iter().partition(|edge| component[edge.before] == component[edge.after])
}

/// Returns an error that lists the shortest cycle which the edge `closing` would complete.
fn cycle_error(plan: &Plan, graph: &Graph, closing: Edge) -> Error {
    let (before, after) = ends(&closing);
    let (_, path) = astar(graph, after, |node| node == before, |_| 1_usize, |_| 0).unwrap_or_default();
    let rest =
        path.windows(2).rev().filter_map(|pair| graph.find_edge(pair[0], pair[1])).map(|edge| graph[edge]);
    let describe = |edge: Edge| {
        let place = plan.objects.get(edge.after).map(|object| format!(" ({})", object.location));
        let waiting = plan.label(edge.after);
        let awaited = plan.label(edge.before);
        format!("{waiting}{} waits for {awaited}: {}", place.unwrap_or_default(), edge.reason)
    };
    Error::input("the objects wait for each other in a cycle")
        .details([closing].into_iter().chain(rest).map(describe))
        .hint("remove one of the `needs`, depends-on or sync-wave entries above")
}

/// Sorts the steps topologically, staying as close to the order of the input as the edges allow.
fn order(plan: &Plan) -> Vec<StepId> {
    let mut schedule = Schedule::new(plan);
    let mut free: BinaryHeap<Reverse<StepId>> = schedule.roots().map(Reverse).collect();
    let mut order = Vec::with_capacity(plan.steps());
    while let Some(Reverse(step)) = free.pop() {
        order.push(step);
        for gate in [Gate::Ready, Gate::Registered] {
            free.extend(schedule.pass(step, gate).into_iter().map(Reverse));
        }
    }
    order
}
