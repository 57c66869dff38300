//! Renders the tables of `settle history` and `settle list`.

use console::{Alignment, measure_text_width, pad_str};
use settle_core::{
    event::{RevisionReport, SetReport},
    revision::Outcome,
    text::printable,
};

/// How many characters of a commit's hash are shown.
const SHORT_COMMIT_LENGTH: usize = 12;
/// How many of a revision's changes are named.
const MAX_NAMED_CHANGES: usize = 3;

/// Returns one row for each revision, and under it what does not fit into a row.
pub(in crate::cli) fn revisions(revisions: &[RevisionReport]) -> String {
    let row = |revision: &RevisionReport| {
        let [number, outcome, time, user] = columns(revision);
        let commit = revision.commit.as_deref().map_or_else(|| "-".into(), short_commit);
        [number, outcome, time, user, commit, changes(revision)]
    };
    let lines =
        table(["REVISION", "OUTCOME", "TIME", "USER", "COMMIT", "CHANGES"], revisions.iter().map(row));
    let remarks = revisions.iter().map(remarks);
    lines
        .into_iter()
        .zip([String::new()].into_iter().chain(remarks))
        .map(|(line, more)| line + &more)
        .collect()
}

pub(in crate::cli) fn sets(sets: &[SetReport]) -> String {
    let row = |set: &SetReport| {
        let [number, outcome, time, user] =
            set.last.as_ref().map_or_else(|| ["-"; 4].map(Into::into), columns);
        let objects = set.objects.map_or_else(|| "-".into(), |objects| objects.to_string());
        [set.namespace.clone(), set.name.clone(), set.source.into(), objects, number, outcome, time, user]
    };
    let heading = ["NAMESPACE", "NAME", "SOURCE", "OBJECTS", "REVISION", "OUTCOME", "TIME", "USER"];
    table(heading, sets.iter().map(row)).concat()
}

/// Returns a revision's number, outcome, time and user.
fn columns(revision: &RevisionReport) -> [String; 4] {
    [
        revision.revision.to_string(),
        revision.outcome.into(),
        format!("{:.0}", revision.time),
        revision.user.clone().unwrap_or_else(|| "-".into()),
    ]
}

fn short_commit(commit: &str) -> String {
    let (hash, suffix) = commit.strip_suffix("-dirty").map_or((commit, ""), |hash| (hash, "-dirty"));
    hash.chars().take(SHORT_COMMIT_LENGTH).chain(suffix.chars()).collect()
}

/// Says what a revision was for, and counts its changes.
fn changes(revision: &RevisionReport) -> String {
    let totals =
        [(revision.created, "created"), (revision.updated, "updated"), (revision.deleted, "deleted")];
    let totals: Vec<String> = totals
        .iter()
        .filter(|(total, _)| *total > 0)
        .map(|(total, verb)| format!("{total} {verb}"))
        .collect();
    let mut parts = Vec::new();
    parts.extend(revision.rollback_to.map(|to| format!("rollback to {to}")));
    if !revision.only.is_empty() {
        parts.push(format!("only {}", revision.only.join(",")));
    }
    parts.push(match revision.outcome {
        outcome if outcome == Outcome::Unfinished.name() => "not known".into(),
        _ if totals.is_empty() => "none".into(),
        _ => totals.join(", "),
    });
    parts.join("; ")
}

/// Returns the indented lines under a revision's row.
fn remarks(revision: &RevisionReport) -> String {
    let mut lines = Vec::new();
    let mut named: Vec<String> = revision.changes.iter().take(MAX_NAMED_CHANGES).cloned().collect();
    if let more @ 1.. = (revision.created + revision.updated + revision.deleted).saturating_sub(named.len()) {
        named.push(format!("and {more} more"));
    }
    if !named.is_empty() {
        lines.push(named.join(", "));
    }
    if !revision.error.is_empty() {
        lines.push(format!("error: {}", revision.error));
    }
    lines.extend(revision.job.iter().map(|job| format!("job: {job}")));
    lines.iter().map(|line| format!("    {}\n", printable(line))).collect()
}

/// Returns the lines of a table with aligned columns, or none if it has no rows.
fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows = rows.map(|row| row.map(|cell| printable(&cell).into_owned()));
    let rows: Vec<[String; N]> = [heading.map(Into::into)].into_iter().chain(rows).collect();
    if rows.len() == 1 {
        return Vec::new();
    }
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        format!("{}\n", Vec::from_iter(cells).join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
