//! What a revision has applied, in enough detail to apply it again without the old files.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Object, ObjectId, chart::StoredChart, http_check::HttpCheck, plan::Addon, sops::Decrypted};

/// The content of one revision. While a run records it, it borrows that run's objects.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Content<'a> {
    pub addons: Vec<StoredAddon<'a>>,
    /// The members of the set that the run has neither applied nor pruned. A rollback to it leaves them alone too.
    pub left_alone: BTreeSet<ObjectId>,
    /// The objects that existed before the run took them into the set. A rollback past it does not delete them.
    pub adopted: BTreeSet<ObjectId>,
    /// The requests to applications that were part of its verdict.
    pub checks: Vec<HttpCheck>,
    /// The objects that were not waited for, each as a kind and a name.
    pub waivers: Vec<(String, String)>,
    pub is_rehearsal: bool,
}

/// One addon of a revision. A chart's hooks are not among its objects, since its record has them.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredAddon<'a> {
    pub name: String,
    pub namespace: String,
    /// Its namespace is created if it is missing.
    pub creates_namespace: bool,
    pub needs: Vec<String>,
    pub objects: Vec<Cow<'a, Object>>,
    pub chart: Option<StoredChart>,
    /// What a rollback to it must not show.
    #[serde(default, skip_serializing_if = "Decrypted::is_empty")]
    pub decrypted: Decrypted,
}

impl Content<'_> {
    /// Returns a digest of each addon's manifests, and of its chart and values. Which files they came from makes no difference.
    pub fn digests(&self) -> BTreeMap<String, String> {
        let digest = |addon: &StoredAddon<'_>| {
            let mut objects: Vec<&Object> = addon.objects.iter().map(AsRef::as_ref).collect();
            objects.sort_by_key(|object| &object.id);
            let chart = addon.chart.as_ref().map_or("", |chart| &chart.applied.digest);
            let mut digest = Sha256::new_with_prefix(chart);
            for object in objects {
                digest.update(object.body.to_string());
            }
            (addon.name.clone(), hex::encode(&digest.finalize()[..16]))
        };
        self.addons.iter().map(digest).collect()
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.addons.iter().flat_map(|addon| &addon.objects).map(AsRef::as_ref)
    }
}

impl StoredAddon<'_> {
    /// Returns the addon, and the chart that must still be [restored](StoredChart::restore) to it if it is one.
    pub fn into_addon(self) -> (Addon, Option<StoredChart>) {
        // An ordinary object is marked as a hook if the chart also had it as one for that install or upgrade.
        let objects = self.objects.into_iter().map(|object| Object { hook: None, ..object.into_owned() });
        let addon = Addon {
            name: self.name,
            namespace: self.namespace,
            needs: self.needs,
            decrypted: self.decrypted,
            objects: objects.collect(),
            ..Addon::default()
        };
        (addon, self.chart)
    }
}
