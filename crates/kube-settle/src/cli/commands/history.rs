//! `settle history` and `settle list`.

use settle_core::{
    Result,
    event::{Reporter, RevisionReport},
    revision::Revision,
};

use crate::{
    api::{history, sets::SetRequest},
    cli::{
        args::{Cli, Format},
        print, requests,
    },
};

/// Lists the revisions, or compares those that `diff` names if it names any.
pub(super) async fn run(
    request: &SetRequest,
    diff: &[u64],
    format: Format,
    reporter: &Reporter,
) -> Result<()> {
    let text = if let Some((to, from)) = diff.split_last() {
        let diffs = history::diff(request, from.first().copied(), *to, reporter).await?;
        for diff in &diffs {
            reporter.change(&diff.id, diff.kind.name(), &diff.reason, &diff.text);
        }
        print::changes::between_revisions(&diffs)
    } else {
        let revisions: Vec<RevisionReport> =
            history::revisions(request, reporter).await?.iter().map(Revision::report).collect();
        for revision in &revisions {
            reporter.revision(revision.clone());
        }
        print::history::revisions(&revisions)
    };
    if format == Format::Text {
        print::result(&text);
    }
    Ok(())
}

pub(super) async fn list(cli: &Cli, all_namespaces: bool, format: Format, reporter: &Reporter) -> Result<()> {
    let sets = history::sets(&requests::apply_nothing(cli), all_namespaces, reporter).await?;
    if sets.is_empty() && all_namespaces {
        reporter.note("this cluster has no sets");
    } else if sets.is_empty() {
        reporter
            .note("this namespace has no sets; -A looks in all, and a cluster file's may be in kube-system");
    }
    if format == Format::Text {
        print::result(&print::history::sets(&sets));
    }
    for set in sets {
        reporter.set(set);
    }
    Ok(())
}
