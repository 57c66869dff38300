//! What the operator lends to the sources of one Cluster resource. They get nothing else of the operator's.

use std::{collections::BTreeMap, fmt};

use crate::manifest_file::ManifestFile;

/// The ConfigMaps and Secrets that the resource's addons name.
#[derive(Debug, Clone, Default)]
pub struct Tenant {
    /// Each ConfigMap by its name, with one file for each key.
    pub config_maps: BTreeMap<String, Vec<ManifestFile>>,
    /// The login in each Secret, by its name.
    pub logins: BTreeMap<String, Login>,
}

/// A user of a git server or a registry.
#[derive(Clone)]
pub struct Login {
    pub username: String,
    pub password: String,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}

/// Says whose credentials a source is fetched with.
#[derive(Clone, Copy)]
pub(crate) enum Credentials<'a> {
    /// Whichever the user's git or Docker has.
    OfUser,
    OfTenant(Option<&'a Login>),
}

impl<'a> Credentials<'a> {
    pub(crate) fn of(tenant: Option<&'a Tenant>, secret: Option<&String>) -> Self {
        tenant.map_or(Self::OfUser, |tenant| Self::OfTenant(secret.and_then(|name| tenant.logins.get(name))))
    }
}
