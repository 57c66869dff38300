//! Reads manifests from files, folders and standard input.

use std::{
    collections::HashSet,
    fs,
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use settle_core::{Error, Result, yaml::Budget};

use crate::manifest_file::{MAX_FILE_SIZE, ManifestFile};

/// Reads files, and every manifest in folders. Subfolders are read only if `recursive` is set. A file may be a pipe, so they
/// are read on another thread, and the run's deadline can still pass.
pub(crate) async fn read_paths(
    given: Vec<PathBuf>,
    recursive: bool,
    budget: &Budget,
) -> Result<Vec<ManifestFile>> {
    let mut paths = Vec::new();
    for path in given {
        paths.extend(if path.is_dir() { manifests_in(&path, recursive)? } else { vec![path] });
    }
    // The files are counted before any is read. One that is too large by itself gets an error of its own.
    for path in &paths {
        let size = path.metadata().map_or(0, |file| file.len().min(MAX_FILE_SIZE));
        budget.add_text(&path.display().to_string(), size as usize)?;
    }
    let task = tokio::task::spawn_blocking(move || paths.iter().map(|path| read_file(path)).collect());
    task.await.unwrap_or_else(|error| Err(unreadable("the input", &error.into())))
}

/// Reads one file, and names it by its path.
pub fn read_file(path: &Path) -> Result<ManifestFile> {
    let name = path.display().to_string();
    let bytes = fs::File::open(path).and_then(read_bounded).map_err(|error| unreadable(&name, &error))?;
    Ok(ManifestFile::new(name, bytes))
}

/// Reads standard input to its end. It does so on another thread, so that the run's deadline can still pass.
pub(crate) async fn read_stdin() -> Result<ManifestFile> {
    let task = tokio::task::spawn_blocking(|| read_bounded(io::stdin()));
    let read = task.await.unwrap_or_else(|error| Err(error.into()));
    let bytes = read.map_err(|error| unreadable("standard input", &error))?;
    Ok(ManifestFile::new("<stdin>", bytes))
}

/// Reads to the end, but fails beyond 64 MiB so that endless input cannot fill the memory.
pub fn read_bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_SIZE >> 20)));
    }
    Ok(bytes)
}

fn unreadable(name: &str, error: &io::Error) -> Error {
    Error::input(format!("cannot read {name}: {error}"))
}

/// Joins `path` to `base` and drops the `.` components, so that messages show `a/b` and not `./a/./b`.
pub(crate) fn resolve(base: &Path, path: &Path) -> PathBuf {
    let joined = base.join(path);
    let clean: PathBuf = joined.components().filter(|part| *part != Component::CurDir).collect();
    if clean.as_os_str().is_empty() { joined } else { clean }
}

/// Returns true if the file's name ends in `.yaml`, `.yml` or `.json`.
pub(crate) fn has_manifest_extension(file: &Path) -> bool {
    file.extension().is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension == *known))
}

/// Returns the sorted paths of the manifests in a folder. Finding none is an error.
pub(crate) fn manifests_in(root: &Path, recursive: bool) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut folders = vec![root.to_owned()];
    let mut visited = HashSet::new();
    let mut skipped_a_subfolder = false;
    while let Some(folder) = folders.pop() {
        let entries = list_once(&folder, &mut visited)
            .map_err(|error| unreadable(&folder.display().to_string(), &error))?;
        for path in entries {
            if path.is_dir() {
                if recursive {
                    folders.push(path);
                } else {
                    skipped_a_subfolder = true;
                }
            } else if has_manifest_extension(&path) && !path.ends_with(".sops.yaml") {
                files.push(resolve(Path::new(""), &path));
            }
        }
    }
    if files.is_empty() {
        let hint = skipped_a_subfolder.then(|| "its subfolders are read only with -R, or when listed".into());
        return Err(Error::input(format!("there are no .yaml, .yml or .json files in {}", root.display()))
            .maybe_hint(hint));
    }
    files.sort();
    Ok(files)
}

/// Lists a folder's entries, or none if it has been visited before, since symbolic links can lead in a circle.
fn list_once(folder: &Path, visited: &mut HashSet<PathBuf>) -> io::Result<Vec<PathBuf>> {
    if !visited.insert(folder.canonicalize()?) {
        return Ok(Vec::new());
    }
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}
