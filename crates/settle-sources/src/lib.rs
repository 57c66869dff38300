//! Where objects come from: files, folders, standard input, URLs, kustomizations and charts.

mod addons;
pub mod discovery;
mod download;
mod helm;
mod programs;
mod releases;

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use futures::future::try_join_all;
use settle_core::{Error, Object, Result, cluster_file, event::Reporter, manifest};
use settle_io::tools::Toolbox;

pub use self::{addons::Addons, releases::RenderContext};

const MAX_FILE: u64 = 64 << 20;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Debug, Clone)]
pub struct ManifestFile {
    pub name: String,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct Loader<'a> {
    /// Where relative paths start.
    pub base: &'a Path,
    /// Without it, nothing is fetched to render with, and no download is kept.
    pub tools: Option<&'a Toolbox>,
    /// The keys of those that a Cluster resource names.
    pub config_maps: Option<&'a BTreeMap<String, Vec<ManifestFile>>>,
    pub reporter: &'a Reporter,
}

impl<'a> Loader<'a> {
    pub fn here(tools: Option<&'a Toolbox>, reporter: &'a Reporter) -> Self {
        Self { base: Path::new(""), tools, config_maps: None, reporter }
    }

    /// What `-f` and `-k` name.
    pub async fn all(
        self,
        paths: &[PathBuf],
        recursive: bool,
        kustomizations: &[PathBuf],
    ) -> Result<Vec<ManifestFile>> {
        let files = try_join_all(paths.iter().map(|path| self.path(path, None, recursive)));
        let (files, built) =
            futures::try_join!(files, try_join_all(kustomizations.iter().map(|path| self.kustomize(path))))?;
        Ok(files.into_iter().flatten().chain(built).collect())
    }

    async fn path(self, path: &Path, sha256: Option<&str>, recursive: bool) -> Result<Vec<ManifestFile>> {
        match path.to_str() {
            Some(url) if url.contains("://") => Ok(vec![self.download(url, sha256).await?]),
            _ if sha256.is_some() => Err(Error::input("`sha256` is only for URLs")),
            Some("-") => Ok(vec![standard_input().await?]),
            _ => {
                let path = tidy(&self.base.join(path));
                let files = if path.is_dir() { manifests_in(&path, recursive)? } else { vec![path] };
                files.iter().map(|file| read_file(file)).collect()
            }
        }
    }
}

/// The path of the only source, if that is meant as a cluster file.
pub fn cluster_file(sources: &[ManifestFile]) -> Option<&Path> {
    let [ManifestFile { name, bytes }] = sources else { return None };
    cluster_file::is_cluster_file(bytes).then(|| Path::new(name))
}

pub fn decode(sources: Vec<ManifestFile>, reporter: &Reporter) -> Result<Vec<Object>> {
    decode_with(manifest::decode, sources, reporter)
}

/// Input with no object in it is far more often a broken pipeline than a wish.
pub fn decode_with(
    decode: impl Fn(&str, &[u8], &Reporter) -> Result<Vec<Object>>,
    sources: Vec<ManifestFile>,
    reporter: &Reporter,
) -> Result<Vec<Object>> {
    let names: Vec<String> = sources.iter().take(3).map(|source| source.name.clone()).collect();
    let mut objects = Vec::new();
    for source in sources {
        objects.extend(decode(&source.name, &source.bytes, reporter)?);
    }
    if objects.is_empty() {
        return Err(Error::input(format!("there are no objects in {}", names.join(", "))));
    }
    Ok(objects)
}

pub fn read_file(path: &Path) -> Result<ManifestFile> {
    let name = path.display().to_string();
    fs::File::open(path)
        .and_then(read_bounded)
        .map_err(unreadable(&name))
        .map(|bytes| ManifestFile { name, bytes })
}

async fn standard_input() -> Result<ManifestFile> {
    let read = tokio::task::spawn_blocking(|| read_bounded(io::stdin()))
        .await
        .unwrap_or_else(|error| Err(error.into()));
    Ok(ManifestFile { name: "<stdin>".into(), bytes: read.map_err(unreadable("standard input"))? })
}

pub fn read_bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.take(MAX_FILE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE >> 20)));
    }
    Ok(bytes)
}

fn unreadable(name: &str) -> impl FnOnce(io::Error) -> Error + use<> {
    let name = name.to_owned();
    move |error| Error::input(format!("cannot read {name}: {error}"))
}

/// `./a/./b` as `a/b`, for messages.
fn tidy(path: &Path) -> PathBuf {
    let tidy: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    if tidy.as_os_str().is_empty() { path.into() } else { tidy }
}

fn manifests_in(root: &Path, recursive: bool) -> Result<Vec<PathBuf>> {
    let (mut files, mut folders, mut visited) = (Vec::new(), vec![root.to_owned()], HashSet::new());
    let mut has_subfolders = false;
    while let Some(folder) = folders.pop() {
        let mut list = || -> io::Result<Vec<PathBuf>> {
            // Links can lead in a circle.
            if !visited.insert(folder.canonicalize()?) {
                return Ok(Vec::new());
            }
            fs::read_dir(&folder)?.map(|entry| Ok(entry?.path())).collect()
        };
        for path in list().map_err(unreadable(&folder.display().to_string()))? {
            if path.is_dir() {
                has_subfolders = true;
                folders.extend(recursive.then_some(path));
            } else if path
                .extension()
                .is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known))
            {
                files.push(tidy(&path));
            }
        }
    }
    if files.is_empty() {
        return Err(Error::input(format!("there are no .yaml, .yml or .json files in {}", root.display()))
            .maybe_hint(
                (has_subfolders && !recursive)
                    .then(|| "its subfolders are read only with -R, or when listed".into()),
            ));
    }
    files.sort();
    Ok(files)
}
