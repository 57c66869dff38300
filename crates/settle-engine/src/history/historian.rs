//! Stores a run's revision before its first write, and its outcome after its last.

use jiff::Timestamp;
use settle_core::{
    Error, Object, Result, kinds,
    revision::{Author, Changes, Outcome, Revision, quota},
};
use settle_kube::{Client, StoredHistory};

use super::draft::Draft;
use crate::options::{ApplyOptions, Origin, RunContext};

/// The reason for a failure is cut to this many characters.
const MAX_ERROR_LENGTH: usize = 300;

/// Keeps the history of one run's set. Nothing that goes wrong here fails the run.
pub(crate) struct Historian {
    history: Result<StoredHistory>,
    draft: Draft,
    origin: Origin,
    revision: Revision,
    is_stored: bool,
}

/// How a run has ended.
pub(crate) struct Ending<'a> {
    pub(crate) error: Option<&'a Error>,
    /// If it has succeeded, it has seen everything ready.
    pub(crate) has_waited: bool,
    pub(crate) changes: Changes,
    /// It does not know how some of its writes have ended.
    pub(crate) has_open_writes: bool,
}

impl Historian {
    /// `history` must have been read while the run held the set's lease.
    pub(crate) fn new(history: Result<StoredHistory>, draft: Draft, apply: &ApplyOptions) -> Self {
        let revision =
            Revision { only: apply.only.clone(), rollback_to: apply.rollback_to, ..Revision::default() };
        Self { history, draft, origin: apply.origin.clone(), revision, is_stored: false }
    }

    /// Stores the revision as unfinished, which is what it will have been if the run is killed. The run is about to write
    /// the objects at `changing` among those of its plan. If this fails, `finish` tries again.
    pub(crate) async fn begin(
        &mut self,
        client: &Client,
        objects: &[Object],
        changing: &[usize],
    ) -> Result<()> {
        for id in changing.iter().map(|step| &objects[*step].id).filter(|id| id.kind.pair() == kinds::JOB) {
            self.revision.changes.add_job(id);
        }
        let secrets = changing.iter().filter(|step| objects[**step].id.kind.pair() == kinds::SECRET);
        self.store(client, objects, secrets.count()).await
    }

    /// Records how the run has ended, and deletes the revisions that need no longer be kept.
    pub(crate) async fn finish(&mut self, context: RunContext<'_>, objects: &[Object], ending: Ending<'_>) {
        let has_changed = !ending.changes.is_empty() || ending.has_open_writes;
        self.revision.changes = ending.changes;
        self.revision.error =
            ending.error.map(|error| describe(&context.reporter.redact(error.clone()))).unwrap_or_default();
        self.revision.outcome = match ending.error {
            Some(_) => Outcome::Failed,
            None if ending.has_waited => Outcome::Ready,
            None => Outcome::Applied,
        };
        let record = async {
            if has_changed || self.is_worth_recording(objects).await? {
                self.store(context.client, objects, 0).await?;
                context.reporter.recorded(self.revision.number);
            }
            Ok(())
        };
        if let Err(error) = context.bound_requests(record).await
            && has_changed
        {
            let what = if self.is_stored { "has no outcome in" } else { "is not in" };
            context.reporter.warn(format!("this run {what} the set's history: {}", error.message));
        }
        if let Ok(history) = &mut self.history
            && (has_changed || self.revision.number > 0)
            && let Err(error) = context.bound_requests(history.trim()).await
        {
            context.reporter.warn(format!("old revisions stay: {}", error.message));
        }
    }

    /// Returns true if the run has changed something, and the history does not show that.
    pub(crate) fn has_missed_changes(&self) -> bool {
        !self.is_stored && !self.revision.changes.is_empty()
    }

    /// Decides about a run that has changed no object. Such a run is recorded only if it has succeeded with other input than
    /// the last revision has, and either that was not ready or a chart has a new revision. If it has seen the very content
    /// of the last revision ready, that revision counts as ready from now on.
    async fn is_worth_recording(&mut self, objects: &[Object]) -> Result<bool> {
        let history = self.history.as_mut().map_err(|error| error.clone())?;
        let Revision { number, only, outcome, .. } = &self.revision;
        let previous = history.revisions().all().iter().rfind(|other| other.number != *number).cloned();
        let is_proof = |previous: &Revision| *outcome == Outcome::Ready && !previous.was_ready(only);
        let is_news = self.is_stored || previous.as_ref().is_some_and(is_proof);
        if *outcome != Outcome::Failed && is_news {
            let digests = self.draft.of_run(objects).digests();
            let Some(mut previous) = previous.filter(|previous| previous.has_content(&digests, only)) else {
                return Ok(true);
            };
            if is_proof(&previous) {
                previous.mark_ready(only);
                history.update(&previous).await?;
            }
        }
        history.withdraw(*number);
        Ok(false)
    }

    /// Adds the revision to the history, or updates its summary if it is there. It leaves room under a quota for the
    /// `secrets_to_come`, which the run has yet to write.
    async fn store(&mut self, client: &Client, objects: &[Object], secrets_to_come: usize) -> Result<()> {
        let history = self.history.as_mut().map_err(|error| error.clone())?;
        if self.is_stored {
            return history.update(&self.revision).await;
        }
        self.revision.number = history.next_number();
        // The server tells its time only in whole seconds.
        self.revision.time = Timestamp::from_second(client.now().as_second()).unwrap_or_default();
        let (author, quotas, content) = futures::join!(
            author(client, &self.origin),
            history.quotas(),
            self.draft.complete(client, history, objects, &mut self.revision)
        );
        self.revision.author = author;
        let content = content?;
        let is_beside_history = |object: &&Object| object.id.namespace == history.namespace();
        let planned_quotas = objects.iter().filter(|object| object.id.kind.pair() == kinds::RESOURCE_QUOTA);
        let planned_quotas = planned_quotas.filter(is_beside_history).map(|quota| &quota.body);
        if let Some(room) = quota::room_for_secrets(quotas.iter().chain(planned_quotas)) {
            history.make_room(room - secrets_to_come as i64).await?;
        }
        history.add(&mut self.revision, &content).await?;
        self.is_stored = true;
        Ok(())
    }
}

async fn author(client: &Client, origin: &Origin) -> Author {
    let (user, commit) = futures::join!(client.user(), origin.commit());
    Author { user: user.map(|user| user.name), commit, job: origin.job.clone() }
}

/// Returns the first object that has failed the run and its reason, or else the run's own message.
fn describe(error: &Error) -> String {
    let problem = error.problems.first().map(|problem| format!("{}: {}", problem.object, problem.reason));
    problem.as_ref().unwrap_or(&error.message).chars().take(MAX_ERROR_LENGTH).collect()
}
