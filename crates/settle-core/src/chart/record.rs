//! Helm's record of one revision of a release, and the Secret that stores it.
//!
//! The record stays untyped JSON, so that the fields of any version of Helm survive when Settle changes it.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::{Value, json};

use super::{
    documents::Documents,
    hooks::{self, is_hook},
    provenance::Provenance,
};
use crate::{Error, Json, Object, ObjectId, Result, release_mark::ReleaseId};

/// The file among the record's chart files that holds the [`Provenance`]. Helm keeps those files whenever it rewrites a
/// record, and would drop a field of Settle's own.
const PROVENANCE_FILE: &str = ".settle/provenance.json";
/// The version of the stored provenance that this release writes.
const FORMAT: u64 = 1;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The most that a Secret can hold.
const MAX_STORED_SIZE: usize = 1 << 20;
/// A record that unpacks to more than this counts as damaged.
const MAX_UNPACKED_SIZE: u64 = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Status {
    Deployed,
    /// It was deployed once, and a later revision has replaced it.
    Superseded,
    Failed,
    /// Helm is installing it, or was killed while it did.
    Pending,
    /// Its pre-delete hooks have run, and some of its objects may have been deleted.
    Uninstalling,
    Uninstalled,
}

impl Status {
    fn name(self) -> &'static str {
        match self {
            Self::Deployed => "deployed",
            Self::Superseded => "superseded",
            Self::Failed => "failed",
            Self::Pending => "pending-upgrade",
            Self::Uninstalling => "uninstalling",
            Self::Uninstalled => "uninstalled",
        }
    }
}

/// One revision of a release: its chart, its values, its manifest, its hooks and how it has fared.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    #[serde(deserialize_with = "checked_release")]
    release: Value,
    /// The metadata of its Secret, as last seen. It has no name if the record has not been stored.
    #[serde(deserialize_with = "checked_metadata")]
    metadata: Value,
    pub provenance: Option<Provenance>,
}

impl Record {
    /// Reads what `helm upgrade --dry-run --output json` prints.
    pub fn from_dry_run(output: &[u8]) -> Result<Self> {
        let release = serde_json::from_slice(output).ok().filter(is_release);
        let release =
            release.ok_or_else(|| Error::failed("helm has printed something other than a release"))?;
        Ok(Self { release, metadata: json!({}), provenance: None })
    }

    /// Reads a record from its Secret. It refuses one that is damaged, or that a newer Settle has written.
    pub fn from_secret(secret: &Value) -> Result<Self> {
        let id = ObjectId::of(secret);
        let damaged = || {
            Error::failed(format!("cannot read Helm's record {id}: it is damaged"))
                .hint("delete that Secret to go on without it")
        };
        let mut release = unpack(secret["data"]["release"].text()).filter(is_release).ok_or_else(damaged)?;
        let mut provenance = None;
        if let Some(files) = release["chart"]["files"].as_array_mut()
            && let Some(file) = files.extract_if(.., |file| file["name"] == PROVENANCE_FILE).last()
        {
            let bytes = BASE64_STANDARD.decode(file["data"].text()).unwrap_or_default();
            let stored: Value = serde_json::from_slice(&bytes).map_err(|_| damaged())?;
            crate::refuse_newer(&id, &stored["format"], FORMAT)?;
            provenance = Some(Provenance::deserialize(stored).map_err(|_| damaged())?);
        }
        Ok(Self { release, metadata: secret["metadata"].clone(), provenance })
    }

    /// Returns the Secret to store. If the record was read from one, it has that one's resource version.
    pub fn to_secret(&self, now: Timestamp) -> Result<Value> {
        let mut release = self.release.clone();
        let mut packed = self.pack(&release);
        if packed.len() > MAX_STORED_SIZE {
            // Helm needs neither of these to upgrade, roll back or uninstall.
            release["chart"]["files"].take();
            release["chart"]["templates"].take();
            packed = self.pack(&release);
        }
        if packed.len() > MAX_STORED_SIZE {
            return Err(Error::input(format!("the record of the {} does not fit into a Secret", self.id()))
                .hint("move large objects, such as CRDs, into an addon of manifests"));
        }

        let ObjectId { namespace, name, .. } = self.secret_id();
        let mut metadata = self.metadata.clone();
        let time_label = if self.is_stored() { "modifiedAt" } else { "createdAt" };
        let labels = &mut metadata["labels"];
        labels["owner"] = "helm".into();
        labels["name"] = self.release["name"].clone();
        labels["status"] = self.release["info"]["status"].clone();
        labels["version"] = self.revision().to_string().into();
        labels[time_label] = now.as_second().to_string().into();
        metadata["name"] = name.into();
        metadata["namespace"] = namespace.into();
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata,
            "type": "helm.sh/release.v1",
            "data": {"release": BASE64_STANDARD.encode(packed)},
        }))
    }

    /// Returns `release` with the provenance, as gzipped JSON in base64.
    fn pack(&self, release: &Value) -> String {
        let mut release = release.clone();
        if let Some(provenance) = &self.provenance {
            let mut stored = json!(provenance);
            stored["format"] = FORMAT.into();
            let file = json!({"name": PROVENANCE_FILE, "data": BASE64_STANDARD.encode(stored.to_string())});
            release["chart"]["files"] =
                release["chart"]["files"].items().iter().cloned().chain([file]).collect();
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        let bytes = encoder.write_all(release.to_string().as_bytes()).and_then(|()| encoder.finish());
        BASE64_STANDARD.encode(bytes.expect("writing to memory cannot fail"))
    }

    pub fn id(&self) -> ReleaseId {
        ReleaseId {
            namespace: self.release["namespace"].text().into(),
            name: self.release["name"].text().into(),
        }
    }

    pub fn secret_id(&self) -> ObjectId {
        let ReleaseId { namespace, name } = self.id();
        ObjectId::new("", "Secret", &namespace, &format!("sh.helm.release.v1.{name}.v{}", self.revision()))
    }

    /// Returns its Secret as last seen, without the data.
    pub fn secret_metadata(&self) -> Value {
        json!({"metadata": self.metadata})
    }

    pub fn is_stored(&self) -> bool {
        self.metadata["uid"].is_string()
    }

    /// Notes that the record has been stored as `secret`.
    pub fn mark_stored(&mut self, secret: &Value) {
        self.metadata = secret["metadata"].clone();
    }

    pub fn revision(&self) -> u64 {
        self.release["version"].int().unsigned_abs()
    }

    pub fn status(&self) -> Status {
        let name = self.release["info"]["status"].text();
        let known = [Status::Deployed, Status::Superseded, Status::Uninstalling, Status::Uninstalled];
        let other = if name.starts_with("pending") { Status::Pending } else { Status::Failed };
        known.into_iter().find(|status| status.name() == name).unwrap_or(other)
    }

    pub fn set_status(&mut self, status: Status) {
        self.release["info"]["status"] = status.name().into();
    }

    /// Returns what `helm history` says of the revision, such as `Rollback to 2`.
    pub fn description(&self) -> &str {
        self.release["info"]["description"].text()
    }

    pub fn set_description(&mut self, description: &str) {
        self.release["info"]["description"] = description.into();
    }

    /// Returns the provenance if the set with this ID has written this very revision.
    pub fn written_by(&self, set: &str) -> Option<&Provenance> {
        self.provenance.as_ref().filter(|known| known.set == set && known.revision == self.revision())
    }

    /// Returns the chart without its subcharts, in Helm's form: `metadata`, `templates`, `values`, `files` and so on.
    pub fn chart(&self) -> &Value {
        &self.release["chart"]
    }

    /// Returns the values that the user gave, without the chart's defaults.
    pub fn values(&self) -> Value {
        self.release["config"].fields().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// Returns true if both have the same chart version, the same templates and the same values from the user.
    pub fn has_same_inputs(&self, other: &Self) -> bool {
        let version = |record: &Self| ["name", "version"].map(|key| record.chart()["metadata"][key].clone());
        version(self) == version(other)
            && self.files("templates") == other.files("templates")
            && self.values() == other.values()
    }

    /// Returns true if both charts also have the same default values and the same other files.
    pub fn has_same_defaults(&self, other: &Self) -> bool {
        self.chart()["values"] == other.chart()["values"] && self.files("files") == other.files("files")
    }

    /// Returns the name and the encoded contents of each of the chart's `templates` or `files`.
    pub fn files(&self, list: &str) -> BTreeMap<&str, &str> {
        self.chart()[list].items().iter().map(|file| (file["name"].text(), file["data"].text())).collect()
    }

    /// Returns the rendered `NOTES.txt`.
    pub fn notes(&self) -> &str {
        self.release["info"]["notes"].text()
    }

    pub fn set_notes(&mut self, notes: &str) {
        self.release["info"]["notes"] = notes.into();
    }

    /// Decodes the manifest, and then the hooks.
    pub fn documents(&self) -> Result<Documents> {
        let mut documents = Documents::decode(self.release["manifest"].text())?;
        for hook in self.release["hooks"].items() {
            // Helm 3 stores a hook without its last line break, and reads it as if it had one.
            let text = hook["manifest"].text();
            documents.add(hook["path"].text(), format!("{}\n", text.strip_suffix('\n').unwrap_or(text)))?;
        }
        Ok(documents)
    }

    /// Replaces the manifest and the hooks with `objects`. Those that are among the `originals` keep their text.
    pub fn set_objects(&mut self, objects: &[Object], originals: &Documents) -> Result<()> {
        let (hooks, ordinary): (Vec<&Object>, Vec<&Object>) =
            objects.iter().partition(|object| is_hook(&object.body));
        self.release["manifest"] = originals.encode(ordinary)?.into();
        let describe = |hook: &Object| Ok(hooks::describe_for_helm(hook, &originals.text_of(hook)?));
        self.release["hooks"] = hooks.into_iter().map(describe).collect::<Result<_>>()?;
        Ok(())
    }

    /// Makes a rendered record the revision with this number, which comes after `previous` or takes its place.
    pub fn place_in_history(&mut self, revision: u64, previous: Option<&Self>) {
        self.release["version"] = revision.into();
        let first_deployed = previous.map(|previous| &previous.release["info"]["first_deployed"]);
        self.release["info"]["first_deployed"] =
            first_deployed.unwrap_or(&self.release["info"]["last_deployed"]).clone();
        self.use_client_side_apply();
        match previous {
            Some(previous) if previous.revision() == revision => self.metadata.clone_from(&previous.metadata),
            // Helm carries a release's own labels from one revision to the next.
            Some(previous) => {
                let labels = previous.metadata["labels"].fields().filter(|(key, _)| *key != "modifiedAt");
                self.metadata["labels"] = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
            }
            None => {}
        }
    }

    /// Returns true if both would put the same objects in place, from the same chart and values.
    pub(super) fn has_same_content(&self, other: &Self) -> bool {
        self.has_same_inputs(other) && self.release["manifest"] == other.release["manifest"]
    }

    /// Returns the record as one that is deployed `now`, and has yet to be stored.
    pub(super) fn into_copy(mut self, now: Timestamp) -> Self {
        self.release["info"]["last_deployed"] = now.to_string().into();
        Self { metadata: json!({}), ..self }
    }

    /// Has Helm 4 patch objects client-side when it upgrades from this revision or rolls back to it, since a server-side
    /// apply would conflict with Settle's. Returns true if that has changed the record.
    pub fn use_client_side_apply(&mut self) -> bool {
        let was_server_side = self.release["apply_method"] == "ssa";
        self.release["apply_method"] = "csa".into();
        was_server_side
    }
}

/// Returns true if `value` has the fields that [`Record`] writes into.
fn is_release(value: &Value) -> bool {
    value["info"].is_object() && value["chart"].is_object() && value["version"].is_u64()
}

fn checked_release<'de, D: Deserializer<'de>>(source: D) -> Result<Value, D::Error> {
    Some(Value::deserialize(source)?).filter(is_release).ok_or_else(|| D::Error::custom("not a release"))
}

fn checked_metadata<'de, D: Deserializer<'de>>(source: D) -> Result<Value, D::Error> {
    let is_sound =
        |value: &Value| value.is_object() && (value["labels"].is_object() || value["labels"].is_null());
    Some(Value::deserialize(source)?).filter(is_sound).ok_or_else(|| D::Error::custom("not metadata"))
}

/// Decodes a Secret's value, under whose own base64 Helm has stored the JSON gzipped and in base64 again.
fn unpack(data: &str) -> Option<Value> {
    let bytes = BASE64_STANDARD.decode(BASE64_STANDARD.decode(data).ok()?).ok()?;
    if !bytes.starts_with(&GZIP_MAGIC) {
        return serde_json::from_slice(&bytes).ok();
    }
    let mut json = Vec::new();
    GzDecoder::new(&bytes[..]).take(MAX_UNPACKED_SIZE).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}
