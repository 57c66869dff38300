//! The git repository or OCI artifact that an addon's files come from.

use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Error, Result};

/// A folder in a git repository. A URL alone stands for the root of its default branch.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename = "Git", deny_unknown_fields)]
pub struct GitSource {
    /// The repository, as `git clone` takes it.
    pub url: String,
    /// A branch, a tag or a full commit hash. The default is the repository's default branch.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// The folder within the repository. The default is its root.
    #[serde(default)]
    pub path: PathBuf,
    /// Only for the operator: a Secret in the resource's namespace, with the keys `username` and `password`.
    pub secret: Option<String>,
}

/// A folder in an OCI artifact, such as Flux and ORAS push. A URL alone stands for its root.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename = "Oci", deny_unknown_fields, rename_all = "camelCase")]
pub struct OciSource {
    /// The artifact, as `oci://REGISTRY/REPOSITORY`, which may end in `:TAG` or `@DIGEST`.
    pub url: String,
    /// A tag or a digest, unless the URL has one. The default is `latest`.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// The folder within the artifact. The default is its root.
    #[serde(default)]
    pub path: PathBuf,
    /// Whether to reach the registry without TLS.
    #[serde(default)]
    pub plain_http: bool,
    /// Only for the operator: a Secret in the resource's namespace, with the keys `username` and `password`.
    pub secret: Option<String>,
}

impl From<String> for GitSource {
    fn from(url: String) -> Self {
        Self { url, ..Self::default() }
    }
}

impl From<String> for OciSource {
    fn from(url: String) -> Self {
        Self { url, ..Self::default() }
    }
}

impl GitSource {
    /// Refuses whatever git could take for an option, a command or a refspec.
    pub(super) fn check(&self) -> Result<()> {
        let url = &self.url;
        let (scheme, rest) = url.split_once("://").unwrap_or(("ssh", url));
        let authority = rest.split('/').next().unwrap_or_default();
        // `ext::COMMAND` and the like name a program. Only an IPv6 address has two colons for another reason.
        let names_helper = url.split(['/', '[']).next().is_some_and(|start| start.contains("::"));
        let looks_like_option = authority.split('@').any(|part| part.starts_with('-'));
        let is_known = ["https", "http", "ssh", "git", "file"].contains(&scheme);
        if url.is_empty() || url.contains(char::is_control) || names_helper || looks_like_option || !is_known
        {
            return Err(Error::input("`git.url` is not the URL of a repository")
                .hint("write it as https://HOST/PATH, ssh://HOST/PATH, USER@HOST:PATH, or a local path"));
        }
        if url.contains("://") && authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':')) {
            return Err(
                Error::input("`git.url` holds a password").hint("let git keep it, with a credential helper")
            );
        }
        if let Some(reference) = &self.reference {
            let is_allowed = |c: char| !c.is_control() && !" ~^:?*[\\".contains(c);
            let is_odd = reference.starts_with(['-', '+', '/'])
                || reference.contains("..")
                || reference.contains("@{");
            if reference.is_empty() || is_odd || !reference.chars().all(is_allowed) {
                return Err(Error::input(format!("`{reference}` is not a branch, a tag or a commit")));
            }
        }
        check_inside(&self.path)
    }
}

impl OciSource {
    pub(super) fn check(&self) -> Result<()> {
        let place = self.url.strip_prefix("oci://").and_then(|place| place.split_once('/'));
        let Some((_, name)) = place.filter(|(registry, _)| !registry.contains('@')) else {
            return Err(Error::input("`oci.url` is not of the form oci://REGISTRY/REPOSITORY")
                .hint("a password belongs in `docker login`"));
        };
        if self.reference.is_some() && name.contains([':', '@']) {
            return Err(Error::input("`oci` has a `ref`, and its `url` has one too"));
        }
        check_inside(&self.path)
    }
}

/// Fails if `path` could lead out of the repository or the artifact.
pub(super) fn check_inside(path: &Path) -> Result<()> {
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if !is_plain || path.to_string_lossy().contains("://") {
        return Err(Error::input(format!(
            "`{}` is not a path within the repository or artifact",
            path.display()
        ))
        .hint("write it without `..`, and without a `/` at the start"));
    }
    Ok(())
}
