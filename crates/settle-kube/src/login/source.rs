//! Where a kubeconfig's user gets credentials from.

use std::{fs, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use settle_core::{Error, Result, event::Reporter};

use super::{
    credential::{Credential, authorization},
    plugin::Plugin,
};
use crate::{
    kubeconfig::{Cluster, User},
    tls,
};

/// How often a token's file is read again. The kubelet replaces a pod's token long before it expires.
const TOKEN_FILE_PERIOD: SignedDuration = SignedDuration::from_mins(1);

pub(super) enum Source {
    Fixed(Credential),
    /// The token is in a file. `rest` has the client certificate, and the token to use if the file cannot be read.
    TokenFile {
        path: PathBuf,
        rest: Credential,
    },
    Plugin(Box<Plugin>),
}

impl Source {
    /// As in kubectl, a plugin is run only for a user who has no other credentials.
    pub(super) fn new(user: &User, cluster: &Cluster, reporter: &Reporter) -> Result<Self> {
        let mut fixed = Credential::default();
        if let Some(certificate) = user.certificate_pem()? {
            let key = user.key_pem()?.unwrap_or_default();
            fixed.certificate = Some(tls::certified_key("the kubeconfig's", &certificate, &key)?);
        }
        if let Some(token) = &user.token {
            fixed.authorization = Some(authorization("Bearer", token)?);
        } else if let Some(name) = &user.username {
            let password = user.password.as_deref().unwrap_or_default();
            fixed.authorization =
                Some(authorization("Basic", &BASE64_STANDARD.encode(format!("{name}:{password}")))?);
        }
        let has_no_other = fixed.authorization.is_none() && fixed.certificate.is_none();
        Ok(match (&user.token_file, &user.exec) {
            (Some(path), _) => Self::TokenFile { path: path.clone(), rest: fixed },
            (None, Some(exec)) if has_no_other => Self::Plugin(Plugin::new(exec, cluster, reporter)?.into()),
            (None, _) => Self::Fixed(fixed),
        })
    }

    pub(super) fn can_renew(&self) -> bool {
        !matches!(self, Self::Fixed(_))
    }

    pub(super) fn plugin_name(&self) -> Option<String> {
        match self {
            Self::Plugin(plugin) => Some(plugin.name()),
            Self::Fixed(_) | Self::TokenFile { .. } => None,
        }
    }

    pub(super) async fn fetch(&self) -> Result<Credential> {
        match self {
            Self::Fixed(credential) => Ok(credential.clone()),
            Self::Plugin(plugin) => plugin.run().await,
            Self::TokenFile { path, rest } => {
                let mut credential =
                    Credential { expires: Some(Timestamp::now() + TOKEN_FILE_PERIOD), ..rest.clone() };
                let unreadable =
                    |why: &str| Error::input(format!("cannot read the token in {}: {why}", path.display()));
                match fs::read_to_string(path) {
                    Ok(token) if !token.trim().is_empty() => {
                        credential.authorization = Some(authorization("Bearer", &token)?);
                    }
                    _ if rest.authorization.is_some() => {}
                    Ok(_) => return Err(unreadable("the file is empty")),
                    Err(error) => return Err(unreadable(&error.to_string())),
                }
                Ok(credential)
            }
        }
    }
}
