//! The file that `settle plan --out` writes: the rendered input, the cluster that it is for, and the changes that were shown.

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use sha2::{Digest, Sha256};

use crate::{
    Bundle, Error, ObjectId, Result, cluster_file::ClusterFile, credentials::Settings, inventory::Set,
    manifest,
};

/// The version of the file that this release writes.
const FORMAT: u64 = 1;
/// A plan may be no larger than this, in bytes.
pub const MAX_SIZE: u64 = 512 << 20;

/// All that is needed to apply what was reviewed, without the files that it came from. It holds secrets, and so does not
/// implement `Debug`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedPlan {
    /// This is `None` if the plan is to create the cluster.
    pub cluster: Option<ClusterIdentity>,
    pub set: Option<Set>,
    pub bundle: Bundle,
    pub flags: PlanFlags,
    /// The git commit of the input.
    pub commit: Option<String>,
    pub changes: Vec<ReviewedChange>,
    /// This is set if the plan is for a cluster file.
    pub cluster_file: Option<ClusterFilePlan>,
}

/// Tells one cluster from another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClusterIdentity {
    pub server: String,
    /// The UID of its `kube-system` namespace, if the user may read that.
    pub uid: Option<String>,
}

/// The flags that the plan was made with, and that therefore hold for its run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlanFlags {
    pub prune: bool,
    pub adopt: bool,
    pub delete_data: bool,
    pub rehearse: bool,
    pub only: Vec<String>,
    pub skip_webhooks: Vec<String>,
}

/// One change as a plan has shown it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReviewedChange {
    pub id: ObjectId,
    /// The plan's word for it, such as `update` or `keep`.
    pub action: String,
    /// A digest of the state that the change starts from.
    pub basis: String,
}

/// What a plan for a cluster file has beside the addons.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterFilePlan {
    /// See [`digest_without_addons`].
    pub file_digest: String,
    /// The digest of the file and of all that its addons name, by which the cluster's status counts generations.
    pub input_digest: String,
    /// The changes to the cluster itself.
    pub operations: Vec<String>,
    /// The settings of the credentials addon, if the plan has one.
    pub injector: Option<Settings>,
}

/// The file itself. The checksum catches damage and edits by hand. It is no signature.
#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: Value,
    #[serde(default)]
    sha256: String,
    #[serde(borrow)]
    plan: Option<&'a RawValue>,
}

/// The file of a plan that has decrypted values. `sops` has encrypted another such file, or an `Envelope`, into it.
#[derive(Serialize, Deserialize)]
pub struct EncryptedPlan {
    format: u64,
    pub encrypted: String,
}

impl EncryptedPlan {
    pub fn to_bytes(encrypted: String) -> Vec<u8> {
        serde_json::to_vec(&Self { format: FORMAT, encrypted }).unwrap_or_default()
    }

    /// Returns `None` for any other file.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().filter(|plan: &Self| plan.format == FORMAT)
    }
}

impl SavedPlan {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let encode = || {
            let plan = serde_json::value::to_raw_value(self)?;
            serde_json::to_vec(&Envelope {
                format: FORMAT.into(),
                sha256: checksum(&plan),
                plan: Some(&plan),
            })
        };
        let bytes = encode().map_err(|error| Error::failed(format!("cannot encode the plan: {error}")))?;
        if bytes.len() as u64 > MAX_SIZE {
            return Err(Error::input(format!("the plan is larger than {} MiB", MAX_SIZE >> 20)));
        }
        Ok(bytes)
    }

    /// Reads the file with this `name`. No error quotes it, since it holds secrets.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        let envelope: Envelope<'_> = serde_json::from_slice(bytes).map_err(|error| {
            let remark = if error.is_eof() { "is empty or cut short" } else { "is not a saved plan" };
            Error::input(format!("{name} {remark}")).hint("`settle plan --out FILE` saves one")
        })?;
        crate::refuse_newer(name, &envelope.format, FORMAT)?;
        let damaged =
            || Error::input(format!("{name} is damaged, or has been edited")).hint("make a new plan");
        let json = envelope.plan.filter(|plan| checksum(plan) == envelope.sha256).ok_or_else(damaged)?;
        let plan: Self = serde_json::from_str(json.get()).map_err(|_| damaged())?;
        let addons = plan.bundle.addons.iter().chain(plan.bundle.other_addons.iter().flatten());
        addons.flat_map(|addon| &addon.objects).try_for_each(manifest::check).map_err(|_| damaged())?;
        Ok(plan)
    }

    /// Fails unless the plan was made for the cluster that is at hand `now`, which is `None` if it does not exist.
    pub fn check_cluster(&self, now: Option<&ClusterIdentity>) -> Result<()> {
        let message = match (&self.cluster, now) {
            (None, None) => return Ok(()),
            (Some(planned), Some(now)) if planned.is_same(now) => return Ok(()),
            (Some(planned), Some(now)) if planned.server == now.server => {
                format!("the plan was made for another cluster, which was at {} before this one", now.server)
            }
            (Some(planned), Some(now)) => format!(
                "the plan was made for another cluster: that at {}, and not that at {}",
                planned.server, now.server
            ),
            (Some(planned), None) => {
                format!(
                    "the plan was made for the cluster at {}, and this one does not exist",
                    planned.server
                )
            }
            (None, Some(_)) => "the plan was to create the cluster, which exists by now".into(),
        };
        Err(Error::input(message)
            .hint("nothing was changed; check which cluster you mean, or make a new plan"))
    }
}

impl ClusterIdentity {
    /// One cluster may have many addresses, so those count only if a UID is not known.
    fn is_same(&self, other: &Self) -> bool {
        match (&self.uid, &other.uid) {
            (Some(own), Some(other)) => own == other,
            _ => self.server == other.server,
        }
    }
}

/// Returns a digest of a cluster file's name and spec without its addons, for which a plan has the rendered objects.
pub fn digest_without_addons(file: &ClusterFile) -> String {
    let mut spec = file.document["spec"].as_object().cloned().unwrap_or_default();
    spec.remove("addons");
    digest(&Value::Array(vec![file.name.as_str().into(), spec.into()]))
}

/// Returns a digest of a value, in which the order of keys makes no difference.
pub fn digest(value: &Value) -> String {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    hex::encode(&Sha256::digest(sorted.to_string())[..16])
}

fn checksum(plan: &RawValue) -> String {
    hex::encode(Sha256::digest(plan.get()))
}
