//! Writes the records of the revisions that a run installs, upgrades to or adopts.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use settle_core::{
    Error, Result,
    chart::{Operation, Record, RecordUpdate, Release, Status},
    inventory::Inventory,
    mask::Mask,
    plan::Plan,
};
use settle_kube::{
    Client,
    release_records::{self, RecordError},
};

use crate::{apply::AddonProgress, options::RunContext};

/// How many revisions of a release are kept. This is Helm's default.
const MAX_REVISIONS: u64 = 10;

/// The releases of one run, by the name of their addon.
#[derive(Default)]
pub(crate) struct Recorder(BTreeMap<String, Entry>);

struct Entry {
    release: Release,
    /// The chart's notes, without the values of its Secrets.
    notes: String,
    /// The run has created the record, as opposed to resuming an earlier attempt.
    is_new: bool,
    is_finished: bool,
}

impl Recorder {
    /// Takes the releases out of a plan.
    pub(crate) fn take_from(plan: &mut Plan) -> Self {
        let mut entries = BTreeMap::new();
        for (addon, release) in std::mem::take(&mut plan.releases) {
            let mut entry = Entry { notes: String::new(), is_new: false, is_finished: false, release };
            if let RecordUpdate::Deploy(record) = &entry.release.update {
                let own = plan.objects.iter().filter(|object| *object.addon == addon);
                let mask = Mask::of_secrets(own.map(|object| &object.body));
                entry.notes = mask.text(record.notes().trim_end());
                entry.is_new = !record.is_stored();
            }
            entries.insert(addon, entry);
        }
        Self(entries)
    }

    /// Stores each install and upgrade as failed, which is what it will have been if the run is killed.
    pub(crate) async fn begin(&mut self, client: &Client) -> Result<()> {
        let begin = async |entry: &mut Entry| {
            let operation = entry.operation();
            if let RecordUpdate::Deploy(record) = &mut entry.release.update {
                store(client, record, Status::Failed, &format!("{operation} by Settle has not finished"))
                    .await?;
                tidy_earlier(client, record, false).await?;
            }
            Ok(())
        };
        let requests: Vec<_> = self.0.values_mut().map(begin).collect();
        try_join_all(requests).await.map(drop)
    }

    /// Stores every revision as deployed, and shows its notes.
    pub(crate) async fn finish(&mut self, context: RunContext<'_>) -> Result<()> {
        let requests: Vec<_> = self.0.values_mut().map(|entry| entry.finish(context)).collect();
        try_join_all(requests).await.map(drop)
    }

    /// Records how far each release had come when the run failed.
    pub(crate) async fn fail(
        &mut self,
        context: RunContext<'_>,
        error: &Error,
        progress: impl Fn(&str) -> AddonProgress,
    ) -> Result<()> {
        for (addon, entry) in &mut self.0 {
            let operation = entry.operation();
            match (progress(addon), &mut entry.release.update) {
                (AddonProgress::Done, _) => entry.finish(context).await?,
                (AddonProgress::NotStarted, RecordUpdate::Deploy(record)) if entry.is_new => {
                    release_records::delete(context.client, record).await?;
                }
                (_, RecordUpdate::Deploy(record)) => {
                    store(
                        context.client,
                        record,
                        Status::Failed,
                        &format!("{operation} failed: {}", error.message),
                    )
                    .await?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Notes the releases that have been applied.
    pub(crate) fn record_in(&self, inventory: &mut Inventory) {
        for (addon, entry) in self.0.iter().filter(|(_, entry)| entry.is_finished) {
            inventory.record_applied(addon, &entry.release);
        }
    }
}

impl Entry {
    fn operation(&self) -> Operation {
        match &self.release.update {
            RecordUpdate::Deploy(Record { provenance: Some(provenance), .. }) => provenance.operation(),
            _ => Operation::Install,
        }
    }

    async fn finish(&mut self, RunContext { client, reporter, .. }: RunContext<'_>) -> Result<()> {
        let complete = match self.operation() {
            rollback @ Operation::Rollback { .. } => rollback.to_string(),
            operation => format!("{operation} complete"),
        };
        let (record, description) = match &mut self.release.update {
            RecordUpdate::Deploy(record) => (record, complete),
            RecordUpdate::Adopt(record) => {
                let description = record.description().to_owned();
                (record, description)
            }
            RecordUpdate::None | RecordUpdate::Unrecorded => {
                self.is_finished = true;
                return Ok(());
            }
        };
        // In this order, a run that is killed in between leaves an attempt that the next run resumes.
        tidy_earlier(client, record, true).await?;
        store(client, record, Status::Deployed, &description).await?;
        self.is_finished = true;
        reporter.note(format!("the {} is at revision {}", self.release.id, record.revision()));
        if !self.notes.is_empty() {
            reporter.notes(&self.release.id, self.notes.clone());
        }
        Ok(())
    }
}

async fn store(client: &Client, record: &mut Record, status: Status, description: &str) -> Result<()> {
    record.set_status(status);
    record.set_description(description);
    match release_records::store(client, record).await {
        Err(RecordError::Conflict(_)) => Err(changed_meanwhile(record)),
        stored => Ok(stored?),
    }
}

/// Brings the records before `current` into line with it. If it `has_succeeded`, it supersedes them.
async fn tidy_earlier(client: &Client, current: &Record, has_succeeded: bool) -> Result<()> {
    let history = release_records::history(client, &current.id()).await?;
    if history.next_revision() > current.revision() + 1 {
        return Err(changed_meanwhile(current));
    }
    for earlier in history.records().iter().filter(|record| record.revision() < current.revision()) {
        if has_succeeded && earlier.revision() + MAX_REVISIONS <= current.revision() {
            release_records::delete(client, earlier).await?;
            continue;
        }
        let status = match earlier.status() {
            Status::Pending => Status::Failed,
            Status::Deployed if has_succeeded => Status::Superseded,
            status => status,
        };
        let mut record = earlier.clone();
        if record.use_client_side_apply() || status != earlier.status() {
            record.set_status(status);
            release_records::store(client, &mut record).await?;
        }
    }
    Ok(())
}

fn changed_meanwhile(record: &Record) -> Error {
    Error::failed(format!("someone else has changed the {} during this run", record.id()))
        .hint("`helm history` shows what they did; running this again is safe")
}
