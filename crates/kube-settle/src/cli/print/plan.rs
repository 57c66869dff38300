//! Renders a plan's order as text, or as a graph in DOT or Mermaid.

use settle_core::{
    plan::{Edge, Gate, Plan, Reason},
    text::{count, printable},
};

/// If more of a step's prerequisites than this have the same reason, they are counted instead of listed.
const MAX_WITH_SAME_REASON: usize = 4;

pub(in crate::cli) fn text(plan: &Plan) -> String {
    let prerequisites = plan.prerequisites();
    let mut lines = Vec::new();
    for &step in &plan.order {
        let place = plan.objects.get(step).map(|object| format!(" ({})", object.location));
        lines.push(plan.label(step) + &place.unwrap_or_default());
        lines.extend(prerequisite_lines(plan, &prerequisites[step]));
    }
    lines.extend([
        String::new(),
        format!("{}, {}", count(plan.objects.len(), "object"), count(plan.edges.len(), "edge")),
    ]);
    lines.iter().map(|line| format!("{}\n", printable(line))).collect()
}

/// Returns the lines that say what a step waits for, given the edges that lead to it.
pub(super) fn prerequisite_lines(plan: &Plan, edges: &[Edge]) -> Vec<String> {
    let mut edges = edges.to_vec();
    edges.sort_by_key(|edge| edge.reason);
    let describe = |alike: &[Edge]| match alike.len() {
        many if many > MAX_WITH_SAME_REASON && alike[0].reason != Reason::Webhook => {
            vec![format!("  after {}: {}", count(many, "object"), alike[0].reason)]
        }
        _ => alike
            .iter()
            .map(|edge| format!("  after {} is {}: {}", plan.label(edge.before), edge.gate, edge.reason))
            .collect(),
    };
    edges.chunk_by(|a, b| a.reason == b.reason).flat_map(describe).collect()
}

pub(in crate::cli) fn dot(plan: &Plan) -> String {
    let mut lines = vec!["digraph plan {".to_owned(), "  rankdir=LR;".into(), "  node [shape=box];".into()];
    for &step in &plan.order {
        let label = printable(&plan.label(step)).replace('\\', "\\\\").replace('"', "\\\"");
        let shape = if step < plan.objects.len() { "" } else { ", shape=ellipse" };
        lines.push(format!("  n{step} [label=\"{label}\"{shape}];"));
    }
    for edge in &plan.edges {
        let style = if edge.gate == Gate::Ready { ", style=bold" } else { "" };
        lines.push(format!("  n{} -> n{} [label=\"{}\"{style}];", edge.before, edge.after, caption(edge)));
    }
    lines.join("\n") + "\n}\n"
}

pub(in crate::cli) fn mermaid(plan: &Plan) -> String {
    let escape = |c: char| {
        if c.is_alphanumeric() || " /.-_:".contains(c) { c.into() } else { format!("#{};", u32::from(c)) }
    };
    let mut lines = vec!["flowchart LR".to_owned()];
    for &step in &plan.order {
        let label: String = plan.label(step).chars().map(escape).collect();
        let (open, close) = if step < plan.objects.len() { ("[", "]") } else { ("([", "])") };
        lines.push(format!("  n{step}{open}\"{label}\"{close}"));
    }
    for edge in &plan.edges {
        let arrow = if edge.gate == Gate::Ready { "==>" } else { "-->" };
        lines.push(format!("  n{} {arrow}|\"{}\"| n{}", edge.before, caption(edge), edge.after));
    }
    lines.join("\n") + "\n"
}

/// Returns the label of an edge in a graph.
fn caption(edge: &Edge) -> String {
    if edge.reason == Reason::Member { edge.gate.to_string() } else { edge.reason.to_string() }
}
