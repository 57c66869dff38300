//! Builds kustomizations with the real `kustomize`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use settle_core::{
    Error, Json, Result,
    event::Reporter,
    lock::{Source, SourceKind},
    yaml,
};
use settle_io::{
    tools::{Toolbox, pins},
    web,
};
use tokio::process::Command;

use crate::{
    file::{self, read_file},
    manifest_file::ManifestFile,
    pins::public_url,
    program,
    remotes::Remotes,
};

/// The names under which kustomize looks for a kustomization in a folder.
pub(crate) const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Builds the kustomization at `path`, which is a URL or a folder relative to `base`. The lock pins what a URL builds to.
pub(crate) async fn build(
    path: &Path,
    base: &Path,
    tools: Option<&Toolbox>,
    remotes: &Remotes,
    reporter: &Reporter,
) -> Result<ManifestFile> {
    let url = path.to_str().filter(|url| url.contains("://") || url.starts_with("git@"));
    let target = match url {
        Some(url) if web::has_password(url) => {
            return Err(Error::input("the kustomization's URL holds a password").hint("let git keep it"));
        }
        Some(url) => PathBuf::from(url),
        None => file::resolve(base, path),
    };
    let name = target.display().to_string();
    let build = async {
        let mut command = build_command(tools, reporter).await?;
        program::output(command.arg("--").arg(&target), &format!("kustomize cannot build {name}")).await
    };
    let bytes = match url {
        Some(url) => {
            let source = Source {
                kind: SourceKind::Kustomization,
                url: public_url(url),
                chart: None,
                reference: None,
            };
            remotes.pinned_by_digest(source, build, reporter).await?
        }
        None => build.await?,
    };
    Ok(ManifestFile::new(format!("{name} (as built)"), bytes))
}

pub(crate) fn is_in(folder: &Path) -> bool {
    FILE_NAMES.iter().any(|name| folder.join(name).is_file())
}

/// Returns the URLs that the kustomization in `folder` builds on, directly or through others. kustomize fetches those itself.
pub(crate) fn remote_bases(folder: &Path) -> BTreeSet<String> {
    let mut urls = BTreeSet::new();
    let mut visited = BTreeSet::new();
    let mut queue = vec![folder.to_owned()];
    while let Some(folder) = queue.pop() {
        let Some(file) = FILE_NAMES.iter().find_map(|name| read_file(&folder.join(name)).ok()) else {
            continue;
        };
        if !visited.insert(folder.canonicalize().ok()) {
            continue;
        }
        for document in yaml::parse(&file.name, &file.bytes, 0).unwrap_or_default() {
            for entry in
                ["resources", "bases", "components"].iter().flat_map(|field| document.value[field].texts())
            {
                match folder.join(entry) {
                    local if local.exists() => queue.push(local),
                    _ => _ = urls.insert(public_url(entry)),
                }
            }
        }
    }
    urls
}

/// Returns `kustomize build` or `kubectl kustomize`, whichever is in `PATH`. If neither is, it installs kustomize.
async fn build_command(tools: Option<&Toolbox>, reporter: &Reporter) -> Result<Command> {
    let (path, subcommand) = if program::version("kustomize", &["version"]).await.is_some() {
        ("kustomize".into(), "build")
    } else if program::version("kubectl", &["version", "--client"]).await.is_some() {
        ("kubectl".into(), "kustomize")
    } else {
        (program::install(&pins::KUSTOMIZE, "install kubectl or kustomize", tools, reporter).await?, "build")
    };
    let mut command = program::command(path);
    command.arg(subcommand);
    Ok(command)
}
