//! The `credentials` section of an addon, and how it becomes the injector's settings.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    names::{GOOGLE_PROJECT_VARIABLES, NAME, SKIP_LABEL},
    settings::{FORMAT, Registry, Settings, TokenSource},
};
use crate::{
    Error, Json, Result,
    admission::NAME_LABEL,
    text::{DNS_LABEL_RULE, is_dns_label, parse_duration},
};

/// The name under which pods find Google's credentials.
const GOOGLE_FILE: &str = "google.json";
/// The registries that a token from Google is for, unless `hosts` names others.
const GOOGLE_REGISTRIES: [&str; 3] = ["gcr.io", "*.gcr.io", "*.pkg.dev"];

/// Cloud credentials to give to pods, for development. Whoever can run a pod in the chosen namespaces can
/// read them.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Credentials")]
pub struct Spec {
    /// Gives pods your Google application default credentials. Write `{}` to use the defaults.
    google: Option<Google>,
    /// Files from this machine to mount in every container, under `/var/run/secrets/kubesettle.dev`.
    files: Vec<FileSpec>,
    /// Environment variables to set in every container. Their values are kept in a Secret.
    env: BTreeMap<String, String>,
    /// Adds a pull secret to service accounts and pods, and keeps its token fresh.
    registry: Option<RegistrySpec>,
    /// The namespaces whose pods get the credentials. This or `namespaceSelector` is required, except with `local`.
    namespaces: Vec<String>,
    /// Selects by label the namespaces whose pods get the credentials, besides those in `namespaces`.
    namespace_selector: Option<Selector>,
    /// The injector's image. It is required except with the `local` provider, where the injector is a process.
    pub image: Option<String>,
}

impl std::fmt::Debug for Spec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Spec").finish_non_exhaustive()
    }
}

/// Where to find Google's application default credentials, and which project to use.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Google {
    /// The credentials file. The default is `GOOGLE_APPLICATION_CREDENTIALS`, or else the file that gcloud writes.
    file: Option<PathBuf>,
    /// The project that pods use. The default is your `GOOGLE_CLOUD_PROJECT`, or else the file's project.
    project: Option<String>,
}

/// A file of credentials to mount in every container.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct FileSpec {
    /// Its path on this machine, which may start with `~`.
    source: PathBuf,
    /// Its name in the container. The default is the file name of `source`.
    name: Option<String>,
    /// An environment variable to set to its path in the container.
    env: Option<String>,
    /// An absolute path at which to mount it as well. Running pods do not see changes to the file there.
    mount_path: Option<String>,
}

/// A login for private image registries.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RegistrySpec {
    /// The registries that the token is for. With Google's credentials, the default is Google's registries.
    #[serde(default)]
    hosts: Vec<String>,
    /// The user to log in as. The default is `oauth2accesstoken`.
    username: Option<String>,
    /// A command that prints a token, as a list of words. Without it, the token comes from Google.
    #[serde(default)]
    token_command: Vec<String>,
    /// How long a token from `tokenCommand` is valid. The default is `1h`.
    lifetime: Option<String>,
}

/// A Kubernetes label selector.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "LabelSelector")]
struct Selector {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Value>,
}

/// What the environment says about the person whose credentials are given to pods.
#[derive(Debug, Clone, Default)]
pub struct Developer {
    /// The folder that `~` stands for.
    pub home: Option<PathBuf>,
    /// The value of `GOOGLE_APPLICATION_CREDENTIALS`.
    pub google_file: Option<PathBuf>,
    /// The value of `GOOGLE_CLOUD_PROJECT`.
    pub google_project: Option<String>,
}

impl Spec {
    /// Reads the credentials with `read`, and returns the injector's settings. Relative paths start from
    /// `folder`. A cluster that `is_private` belongs to the developer alone, and its injector runs on this
    /// machine.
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
            if let Some(project) = project {
                for variable in GOOGLE_PROJECT_VARIABLES {
                    settings.plain_env.insert(variable.into(), project.into());
                }
            }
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
        if let Some(registry) = &self.registry {
            settings.registry = Some(registry.resolve(google_credentials, folder)?);
        }
        settings.check()?;
        Ok(settings)
    }

    /// Returns the label selectors for the namespaces that get the credentials. Only a private cluster may
    /// leave them unsaid, which means all.
    fn selectors(&self, is_private: bool) -> Result<Vec<Value>> {
        if let Some(name) = self.namespaces.iter().find(|name| !is_dns_label(name)) {
            return Err(Error::input(format!("`{name}` cannot be a namespace")).hint(DNS_LABEL_RULE));
        }
        let mut selectors = Vec::new();
        if !self.namespaces.is_empty() {
            let is_listed = json!({"key": NAME_LABEL, "operator": "In", "values": self.namespaces});
            selectors.push(json!({"matchExpressions": [is_listed]}));
        }
        if let Some(selector) = &self.namespace_selector {
            selectors.push(json!(selector));
        }
        if selectors.is_empty() {
            if !is_private {
                return Err(Error::input("say which namespaces are to get your credentials").hint(
                    "set `namespaces` or `namespaceSelector`; whoever can run a pod there can read them",
                ));
            }
            selectors.push(json!({}));
        }
        Ok(selectors.into_iter().map(without_excluded_namespaces).collect())
    }
}

impl RegistrySpec {
    /// Fills in the defaults, and chooses the source of tokens. `folder` is where a token command runs.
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

/// Narrows a namespace selector so that it never matches the system's namespaces, the addon's own, or one
/// with the skip label.
fn without_excluded_namespaces(mut selector: Value) -> Value {
    let excluded = ["kube-system", "kube-public", "kube-node-lease", NAME];
    let bounds = [
        json!({"key": NAME_LABEL, "operator": "NotIn", "values": excluded}),
        json!({"key": SKIP_LABEL, "operator": "DoesNotExist"}),
    ];
    selector["matchExpressions"] =
        selector["matchExpressions"].items().iter().cloned().chain(bounds).collect();
    selector
}
