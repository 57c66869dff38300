//! Reads and writes the Secrets in which Helm records each revision of a release.

use settle_core::{
    Error, Result,
    chart::{History, Record, ReleaseId},
    kinds,
};

use crate::{ApiError, Client, Resource};

/// Why a request about a release's records has failed.
pub enum RecordError {
    /// The user may not do this.
    Forbidden(Error),
    /// Someone else has created, changed or deleted the record since it was read.
    Conflict(Error),
    Other(Error),
}

impl From<Error> for RecordError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<RecordError> for Error {
    fn from(error: RecordError) -> Self {
        let (RecordError::Forbidden(error) | RecordError::Conflict(error) | RecordError::Other(error)) =
            error;
        error
    }
}

fn secrets() -> Resource {
    Resource::v1(kinds::SECRET)
}

/// Reads every revision of a release.
pub async fn history(client: &Client, release: &ReleaseId) -> Result<History, RecordError> {
    read(client, release, "").await
}

/// Reads the revisions that are not superseded. As a rule that is only the newest, so this is much less to transfer.
pub async fn unsuperseded(client: &Client, release: &ReleaseId) -> Result<History, RecordError> {
    read(client, release, ",status!=superseded").await
}

async fn read(client: &Client, release: &ReleaseId, more_labels: &str) -> Result<History, RecordError> {
    let ReleaseId { namespace, name } = release;
    let query = secrets().in_namespace(namespace).with_labels(format!("owner=helm,name={name}{more_labels}"));
    let list = client.list_summaries(&query, |secret| Record::from_secret(&secret)).await;
    let records = list.map_err(|error| failure(&error, &format!("read the Helm {release}")))?;
    Ok(History::new(records.into_iter().collect::<Result<_>>()?))
}

/// Creates a record, or replaces it if it was read from the cluster.
pub async fn store(client: &Client, record: &mut Record) -> Result<(), RecordError> {
    let secret = record.to_secret(client.now())?;
    let stored = client.store_secret(&secret).await;
    let stored =
        stored.map_err(|error| failure(&error, &format!("write Helm's record {}", record.secret_id())))?;
    record.mark_stored(&stored);
    Ok(())
}

pub async fn delete(client: &Client, record: &Record) -> Result<()> {
    let deleted = client.delete(&secrets(), &record.secret_metadata(), None).await;
    deleted.map_err(|error| error.while_trying_to(&format!("delete Helm's record {}", record.secret_id())))
}

fn failure(error: &ApiError, doing: &str) -> RecordError {
    let described = error.while_trying_to(doing);
    match error.code() {
        Some(403) => RecordError::Forbidden(described),
        Some(404 | 409) => RecordError::Conflict(described),
        _ => RecordError::Other(described),
    }
}
