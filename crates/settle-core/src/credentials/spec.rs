//! The addon as the cluster file has it, and the settings that follow.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{FOLDER, FORMAT, File, Registry, Settings, TokenSource, within_bounds};
use crate::{
    Error, Json, Result,
    admission::NAME_LABEL,
    text::{DNS_LABEL_RULE, is_dns_label, parse_duration},
};

const GOOGLE_FILE: &str = "google.json";
const GOOGLE_PROJECT_VARIABLES: [&str; 4] =
    ["GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "GCP_PROJECT", "CLOUDSDK_CORE_PROJECT"];
const GOOGLE_REGISTRIES: [&str; 3] = ["gcr.io", "*.gcr.io", "*.pkg.dev"];
/// They must fit in a Secret, twice encoded.
const MAX_BYTES: usize = 512 << 10;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Credentials")]
pub struct Spec {
    google: Option<Google>,
    files: Vec<FileSpec>,
    env: BTreeMap<String, String>,
    registry: Option<RegistrySpec>,
    namespaces: Vec<String>,
    namespace_selector: Option<Selector>,
    /// Needed wherever the injector runs in a pod.
    pub image: Option<String>,
}

impl std::fmt::Debug for Spec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Spec").finish_non_exhaustive()
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Google {
    file: Option<PathBuf>,
    project: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct FileSpec {
    source: PathBuf,
    name: Option<String>,
    /// A variable to set to its path in the pod.
    env: Option<String>,
    mount_path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RegistrySpec {
    #[serde(default)]
    hosts: Vec<String>,
    username: Option<String>,
    #[serde(default)]
    token_command: Vec<String>,
    lifetime: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "LabelSelector")]
struct Selector {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Value>,
}

/// What is known of the person whose credentials these are.
#[derive(Debug, Clone, Default)]
pub struct Developer {
    pub home: Option<PathBuf>,
    /// As `GOOGLE_APPLICATION_CREDENTIALS` says.
    pub google_file: Option<PathBuf>,
    /// As `GOOGLE_CLOUD_PROJECT` says.
    pub google_project: Option<String>,
}

impl Spec {
    /// Relative paths start at `folder`. A cluster that `is_private` is the developer's alone, and has the
    /// injector on this machine.
    pub fn settings(
        &self,
        folder: &Path,
        developer: &Developer,
        is_private: bool,
        read: impl Fn(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<Settings> {
        let locate = |path: &Path| match (path.strip_prefix("~"), &developer.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => folder.join(path),
        };
        let read = |path: &Path| {
            read(path).map_err(|error| {
                Error::input(format!("cannot read the credentials in {}: {error}", path.display()))
            })
        };
        let mut settings = Settings {
            format: FORMAT,
            selectors: self.selectors(is_private)?,
            secret_env: self.env.clone(),
            ..Settings::default()
        };

        let mut google_credentials = None;
        if let Some(google) = &self.google {
            let default = || locate(Path::new("~/.config/gcloud/application_default_credentials.json"));
            let path =
                google.file.as_deref().map(locate).or(developer.google_file.clone()).unwrap_or_else(default);
            let hint = "run `gcloud auth application-default login`, or set `google.file`";
            let bytes = read(&path).map_err(|error| error.hint(hint))?;
            let credentials = serde_json::from_slice::<Value>(&bytes)
                .ok()
                .filter(|credentials| credentials["type"].is_string());
            let credentials = credentials.ok_or_else(|| {
                Error::input(format!("{} does not hold Google credentials", path.display())).hint(hint)
            })?;
            settings.add_file(GOOGLE_FILE, &bytes, Some("GOOGLE_APPLICATION_CREDENTIALS"), None)?;
            let own = ["project_id", "quota_project_id"].iter().find_map(|key| credentials[key].as_str());
            let project = google.project.as_deref().or(developer.google_project.as_deref()).or(own);
            settings.plain_env.extend(
                project.iter().flat_map(|project| {
                    GOOGLE_PROJECT_VARIABLES.map(|name| (name.into(), (*project).into()))
                }),
            );
            google_credentials = Some(credentials);
        }
        for FileSpec { source, name, env, mount_path } in &self.files {
            let bytes = read(&locate(source)).map_err(|error| {
                error.hint("log in with that cloud's own tool first, or correct `source`")
            })?;
            let name = name.as_deref().or_else(|| source.file_name()?.to_str()).unwrap_or_default();
            settings.add_file(name, &bytes, env.as_deref(), mount_path.clone())?;
        }
        settings.plain_env.retain(|name, _| !self.env.contains_key(name));
        let folder = is_private.then(|| folder.display().to_string());
        settings.registry = self
            .registry
            .as_ref()
            .map(|registry| registry.resolve(google_credentials, folder))
            .transpose()?;
        settings.check().map(|()| settings)
    }

    fn selectors(&self, is_private: bool) -> Result<Vec<Value>> {
        if let Some(name) = self.namespaces.iter().find(|name| !is_dns_label(name)) {
            return Err(Error::input(format!("`{name}` cannot be a namespace")).hint(DNS_LABEL_RULE));
        }
        let listed =
            json!({"matchExpressions": [{"key": NAME_LABEL, "operator": "In", "values": self.namespaces}]});
        let mut selectors = Vec::from_iter((!self.namespaces.is_empty()).then_some(listed));
        selectors.extend(self.namespace_selector.as_ref().map(|selector| json!(selector)));
        match (selectors.is_empty(), is_private) {
            (true, true) => Ok(vec![within_bounds(json!({}))]),
            (true, false) => Err(Error::input("say which namespaces are to get your credentials")
                .hint("set `namespaces` or `namespaceSelector`; whoever can run a pod there can read them")),
            (false, _) => Ok(selectors.into_iter().map(within_bounds).collect()),
        }
    }
}

impl RegistrySpec {
    fn resolve(&self, google: Option<Value>, folder: Option<String>) -> Result<Registry> {
        let lifetime = parse_duration(self.lifetime.as_deref().unwrap_or("1h")).map_err(Error::input)?;
        let (token, usual_hosts): (_, &[&str]) = match google {
            _ if !self.token_command.is_empty() => (
                TokenSource::Command {
                    words: self.token_command.clone(),
                    folder,
                    lifetime_seconds: lifetime.as_secs().max(1),
                },
                &[],
            ),
            Some(credentials)
                if ["authorized_user", "service_account"].contains(&credentials["type"].text()) =>
            {
                (TokenSource::Google(credentials), &GOOGLE_REGISTRIES)
            }
            _ => {
                return Err(Error::input("the registry has no source of tokens").hint(
                    "set `tokenCommand`, or `google` with a user's or a service account's credentials",
                ));
            }
        };
        let hosts = if self.hosts.is_empty() {
            usual_hosts.iter().map(|host| (*host).into()).collect()
        } else {
            self.hosts.clone()
        };
        if hosts.is_empty() {
            return Err(Error::input("the registry has no `hosts`"));
        }
        Ok(Registry {
            hosts,
            username: self.username.clone().unwrap_or_else(|| "oauth2accesstoken".into()),
            token,
        })
    }
}

fn is_key(name: &str) -> bool {
    !name.trim_start_matches('.').is_empty()
        && !name.starts_with("..")
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Settings {
    fn add_file(
        &mut self,
        name: &str,
        bytes: &[u8],
        variable: Option<&str>,
        mount_path: Option<String>,
    ) -> Result<()> {
        if !is_key(name) || self.files.contains_key(name) {
            return Err(Error::input(format!("`{name}` cannot name a credentials file, or names two"))
                .hint("give each file a `name` of letters, digits, `-`, `_` and `.`"));
        }
        if let Some(path) = mount_path.as_ref().filter(|path| !path.starts_with('/') || path.contains(':')) {
            return Err(Error::input(format!("`{path}` is not an absolute path to mount a file at")));
        }
        let path = mount_path.clone().unwrap_or_else(|| format!("{FOLDER}/{name}"));
        self.plain_env.extend(variable.map(|variable| (variable.into(), path)));
        self.files.insert(name.into(), File { content: BASE64_STANDARD.encode(bytes), mount_path });
        Ok(())
    }

    fn check(&self) -> Result<()> {
        if let Some(name) = self.plain_env.keys().chain(self.secret_env.keys()).find(|name| !is_key(name)) {
            Err(Error::input(format!("`{name}` cannot be the name of a variable")))
        } else if self.files.is_empty() && self.secret_env.is_empty() && self.registry.is_none() {
            Err(Error::input("there are no credentials to give")
                .hint("set `google: {}`, `files`, `env` or `registry`"))
        } else if self.to_bytes().len() > MAX_BYTES {
            Err(Error::input(format!("the credentials take more than {} KiB", MAX_BYTES >> 10)))
        } else {
            Ok(())
        }
    }
}
