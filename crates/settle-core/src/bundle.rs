//! The input of a run, once every source has been read and rendered.

use serde::{Deserialize, Serialize};

use crate::{ObjectId, inventory::Inventory, plan::Addon, sops::Decrypted};

/// The rendered addons. Sources make a bundle, and the engine applies it without knowing where it came from.
///
/// A saved plan stores a bundle, and a revision its objects, so the names of their fields are part of those formats.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bundle {
    pub addons: Vec<Addon>,
    /// If the run is limited to some addons, these are the file's others. They are not applied, but nothing that they have
    /// or need is pruned. This is `None` until they are needed, since reading them may be slow or may fail.
    pub other_addons: Option<Vec<Addon>>,
    /// The namespaces that addons ask to be installed in. They are created if they are missing.
    pub namespaces: Vec<String>,
    /// The inventory that charts were rendered against, if there are any. A chart renders differently for an install and
    /// an upgrade, so the bundle is out of date once the inventory changes.
    #[serde(skip)]
    pub rendered_for: Option<Inventory>,
}

impl Bundle {
    /// Returns true if an addon has this namespaced object.
    pub fn has(&self, id: &ObjectId) -> bool {
        self.addons.iter().any(|addon| {
            addon.objects.iter().map(|object| &object.id).any(|own| {
                let namespace = if own.namespace.is_empty() { &addon.namespace } else { &own.namespace };
                (&own.kind, namespace, &own.name) == (&id.kind, &id.namespace, &id.name)
            })
        })
    }

    /// Returns all that has been decrypted for it.
    pub fn decrypted(&self) -> Decrypted {
        let mut all = Decrypted::default();
        for addon in self.addons.iter().chain(self.other_addons.iter().flatten()) {
            all.extend(&addon.decrypted);
        }
        all
    }

    /// Returns the namespace of the first addon. For manifests from the command line, that is the run's own namespace.
    pub fn default_namespace(&self) -> &str {
        self.addons.first().map_or("", |addon| &addon.namespace)
    }
}

impl From<Addon> for Bundle {
    fn from(addon: Addon) -> Self {
        Self { addons: vec![addon], ..Self::default() }
    }
}
