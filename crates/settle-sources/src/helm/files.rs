//! The files of a chart, in memory, with the archives of its subcharts unpacked.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    path::{Component, Path},
};

use flate2::read::GzDecoder;
use settle_core::{Error, Result};
use sha2::{Digest, Sha256};

use crate::{file, scratch::Scratch};

/// Folders are read to this depth, because symbolic links can lead in a circle. The same goes for archives in archives.
const MAX_DEPTH: usize = 32;
/// The most that a chart's archives may unpack to. This is Helm's own limit.
const MAX_UNPACKED_SIZE: u64 = 100 << 20;

/// The contents of each file, by its path within the chart, such as `charts/redis/values.yaml`.
#[derive(Clone, Default)]
pub(super) struct ChartFiles(pub(super) BTreeMap<String, Vec<u8>>);

impl ChartFiles {
    /// Reads a chart's folder or archive.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut reader = Reader { files: Self::default(), room: MAX_UNPACKED_SIZE };
        let read = match path.is_dir() {
            true => reader.folder(path, "", 0),
            false => read_file(path).and_then(|archive| reader.archive(&archive, "", 0)),
        };
        read.map_err(|error| unreadable(path, &error))?;
        Ok(reader.files)
    }

    /// Writes the files into a new private folder.
    pub(super) fn write(&self) -> Result<Scratch> {
        let folder = Scratch::new()?;
        for (name, contents) in self.0.iter().filter(|(name, _)| is_plain_path(name)) {
            folder.write(name, contents)?;
        }
        Ok(folder)
    }

    pub(super) fn digest_of_subcharts(&self) -> String {
        let mut digest = Sha256::new();
        for (name, contents) in self.0.iter().filter(|(name, _)| name.starts_with("charts/")) {
            digest.update(name);
            digest.update(Sha256::digest(contents));
        }
        hex::encode(&digest.finalize()[..8])
    }
}

/// Returns a file's path within the chart or subchart that it belongs to, such as `templates/service.yaml`.
pub(super) fn within_own_chart(mut path: &str) -> &str {
    while let Some((_, rest)) = path.strip_prefix("charts/").and_then(|path| path.split_once('/')) {
        path = rest;
    }
    path
}

/// Adds a file's contents to the digest, or the names and contents of all that is in a folder. Hidden files are left out.
pub(super) fn hash(path: &Path, digest: &mut Sha256) -> Result<()> {
    fn add(path: &Path, digest: &mut Sha256, depth: usize) -> io::Result<()> {
        if !path.is_dir() {
            digest.update(Sha256::digest(read_file(path)?));
            return Ok(());
        }
        for name in visible_entries(path, depth)? {
            digest.update(name.as_encoded_bytes());
            add(&path.join(name), digest, depth + 1)?;
        }
        Ok(())
    }
    add(path, digest, 0).map_err(|error| unreadable(path, &error))
}

struct Reader {
    files: ChartFiles,
    /// How many more bytes may be unpacked.
    room: u64,
}

impl Reader {
    fn folder(&mut self, path: &Path, prefix: &str, depth: usize) -> io::Result<()> {
        let rules = Some(".helmignore".into()).filter(|name| depth == 0 && path.join(name).is_file());
        for name in visible_entries(path, depth)?.into_iter().chain(rules) {
            let entry = path.join(&name);
            let name = format!("{prefix}{}", name.to_string_lossy());
            if entry.is_dir() {
                self.folder(&entry, &format!("{name}/"), depth + 1)?;
            } else {
                self.file(name, read_file(&entry)?, depth)?;
            }
        }
        Ok(())
    }

    fn archive(&mut self, archive: &[u8], prefix: &str, depth: usize) -> io::Result<()> {
        for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
            let mut entry = entry?;
            let too_large =
                || io::Error::other(format!("it unpacks to more than {} MiB", MAX_UNPACKED_SIZE >> 20));
            self.room = self.room.checked_sub(entry.size()).ok_or_else(too_large)?;
            // Every entry is in one folder that has the chart's name. Its ignore rules have been applied already.
            let path = entry.path()?.to_string_lossy().into_owned();
            if let Some((_, name)) = path.split_once('/')
                && name != ".helmignore"
                && entry.header().entry_type().is_file()
            {
                let mut contents = Vec::new();
                entry.read_to_end(&mut contents)?;
                self.file(format!("{prefix}{name}"), contents, depth)?;
            }
        }
        Ok(())
    }

    fn file(&mut self, name: String, contents: Vec<u8>, depth: usize) -> io::Result<()> {
        match name.strip_suffix(".tgz") {
            Some(subchart) if within_own_chart(&name).starts_with("charts/") && depth < MAX_DEPTH => {
                self.archive(&contents, &format!("{subchart}.unpacked/"), depth + 1)
            }
            _ => {
                self.files.0.insert(name, contents);
                Ok(())
            }
        }
    }
}

fn visible_entries(folder: &Path, depth: usize) -> io::Result<Vec<std::ffi::OsString>> {
    let mut names: Vec<_> =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
    names.retain(|name| depth < MAX_DEPTH && !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    Ok(names)
}

/// Returns false for a path that could lead out of the folder that it is joined to.
fn is_plain_path(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    file::read_bounded(fs::File::open(path)?)
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    Error::input(format!("cannot read the chart {}: {error}", path.display()))
}
