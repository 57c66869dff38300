//! Reads what `-f` and `manifests` name: files, folders, standard input and https URLs.

use std::{
    collections::HashSet,
    fs,
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use settle_core::{
    Error, Object, Result,
    cluster_file::{self, ClusterFile},
    event::Reporter,
    manifest,
    plan::Addon,
    yaml,
};
use settle_providers::web;

const MAX_FILE: u64 = 128 << 20;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) bytes: Vec<u8>,
}

/// Relative paths start at `base`.
pub(crate) async fn read(paths: &[PathBuf], base: &Path, recursive: bool) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for path in paths {
        match path.to_str() {
            Some("-") => sources.push(standard_input().await?),
            Some(url) if url.contains("://") => sources.push(download(url).await?),
            _ => {
                let path = tidy(&base.join(path));
                let files = if path.is_dir() { manifests_in(&path, recursive)? } else { vec![path] };
                sources.extend(files.iter().map(|file| read_file(file)).collect::<Result<Vec<_>>>()?);
            }
        }
    }
    Ok(sources)
}

/// The path of the only source, if that is meant as a cluster file.
pub(crate) fn cluster_file(sources: &[Source]) -> Option<&Path> {
    let [Source { name, bytes }] = sources else { return None };
    let is_small = bytes.len() < 1 << 20;
    let documents = is_small.then(|| yaml::parse(name, bytes, 0).ok())??;
    matches!(&documents[..], [only] if cluster_file::is_cluster(&only.value)).then(|| Path::new(name))
}

pub(crate) fn decode(sources: Vec<Source>, reporter: &Reporter) -> Result<Vec<Object>> {
    decode_with(manifest::decode, sources, reporter)
}

/// Input with no object in it is far more often a broken pipeline than a wish.
pub(crate) fn decode_with(
    decode: fn(&str, &[u8], &Reporter) -> Result<Vec<Object>>,
    sources: Vec<Source>,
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

/// The addons with manifests of a cluster file that is in `folder`.
pub(crate) async fn addons(file: &ClusterFile, folder: &Path, reporter: &Reporter) -> Result<Vec<Addon>> {
    let mut addons = Vec::new();
    for (index, addon) in
        file.spec.addons.iter().enumerate().filter(|(_, addon)| addon.enabled && addon.credentials.is_none())
    {
        let place = |error: Error, field: &str| match error.location {
            Some(_) => error,
            None => error.at(&file.locate(&format!("/spec/addons/{index}/manifests{field}"))),
        };
        let mut sources = Vec::new();
        for (position, path) in addon.manifests.iter().enumerate() {
            let read = read(&[path.into()], folder, false).await;
            sources.extend(read.map_err(|error| place(error, &format!("/{position}")))?);
        }
        let mut objects = decode(sources, reporter).map_err(|error| place(error, ""))?;
        for (position, ignored) in addon.ignore_fields.iter().enumerate() {
            if objects.iter_mut().map(|object| ignored.mark(object)).filter(|is_marked| *is_marked).count()
                == 0
            {
                let place = file.locate(&format!("/spec/addons/{index}/ignoreFields/{position}"));
                reporter.warn(format!("{place}: this names no field that the addon sets"));
            }
        }
        addons.push(Addon {
            name: addon.name.clone(),
            namespace: addon.namespace.clone().unwrap_or_else(|| "default".into()),
            enforce_namespace: false,
            needs: addon.needs.clone(),
            objects,
        });
    }
    Ok(addons)
}

pub(crate) fn read_file(path: &Path) -> Result<Source> {
    let name = path.display().to_string();
    fs::File::open(path).and_then(read_bounded).map_err(unreadable(&name)).map(|bytes| Source { name, bytes })
}

async fn standard_input() -> Result<Source> {
    let read = tokio::task::spawn_blocking(|| read_bounded(io::stdin()))
        .await
        .unwrap_or_else(|error| Err(error.into()));
    Ok(Source { name: "<stdin>".into(), bytes: read.map_err(unreadable("standard input"))? })
}

async fn download(url: &str) -> Result<Source> {
    let name = web::shown(url);
    if !url.starts_with("https://") {
        return Err(Error::input(format!("will not read {name}: only https URLs can be trusted")));
    }
    let bytes = web::download(url, MAX_FILE, |_| {}).await;
    Ok(Source {
        bytes: bytes.map_err(|cause| Error::input(format!("cannot download {name}: {cause}")))?,
        name,
    })
}

pub(crate) fn read_bounded(reader: impl Read) -> io::Result<Vec<u8>> {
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
