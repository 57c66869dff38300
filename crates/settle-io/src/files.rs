//! Helpers for files that only their owner may read, and that a crash never leaves half written.

use std::{
    fs,
    fs::{DirBuilder, File, Permissions, TryLockError},
    io,
    io::Write,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::Path,
    time::Duration,
};

use settle_core::{Error, Result};

/// How often [`lock`] tries again while another process holds the lock.
const LOCK_POLL: Duration = Duration::from_millis(50);

/// Returns a function for `map_err` that turns an I/O error into "cannot {doing} {path}: {cause}".
pub fn cannot<'a>(doing: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |error| Error::failed(format!("cannot {doing} {}: {error}", path.display()))
}

/// Creates a folder and its missing parents, accessible only to their owner. An existing folder is left
/// alone.
pub fn create_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(cannot("create", path))
}

/// Replaces the file at `path` atomically with one that only its owner can read.
pub fn write_private(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(contents.as_ref())?;
        file.as_file().sync_data()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(cannot("write", path))
}

/// Replaces the file `to` atomically with a copy of `from` that everyone may read, and run if its owner may.
pub fn copy_for_all(from: &Path, to: &Path) -> Result<()> {
    let mut source = File::open(from).map_err(cannot("read", from))?;
    let mode = if source.metadata().is_ok_and(|file| file.mode() & 0o100 != 0) { 0o755 } else { 0o644 };
    write_with(to, mode, &mut source)
}

/// Replaces the file at `path` atomically with one that everyone may read, and creates its folder if need be.
pub fn write_for_all(path: &Path, contents: &str) -> Result<()> {
    write_with(path, 0o644, &mut contents.as_bytes())
}

fn write_with(path: &Path, mode: u32, contents: &mut dyn io::Read) -> Result<()> {
    let mut write = || {
        let folder = std::path::absolute(path)?.with_file_name("");
        fs::create_dir_all(&folder)?;
        let mut file =
            tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
        io::copy(contents, &mut file)?;
        file.as_file().sync_data()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(cannot("write", path))
}

/// Returns the contents of a file, or `None` if the file does not exist.
pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(cannot("read", path)),
    }
}

/// Removes a folder with all its contents. It is not an error if the folder does not exist.
pub fn remove_dir_if_present(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(cannot("remove", path)(error)),
        _ => Ok(()),
    }
}

/// Waits for an exclusive lock on the file at `path`, and calls `on_wait` once if it cannot be had at once.
///
/// The lock is held until the returned file is dropped or the process dies. The holder may delete the file: a
/// waiter that locks a deleted file notices, and opens the path again.
pub async fn lock(path: &Path, on_wait: impl FnOnce()) -> Result<File> {
    let mut on_wait = Some(on_wait);
    loop {
        create_private_dir(path.parent().unwrap_or(path))?;
        let file =
            File::options().create(true).append(true).mode(0o600).open(path).map_err(cannot("open", path))?;
        match file.try_lock() {
            Ok(()) if file.metadata().is_ok_and(|metadata| metadata.nlink() > 0) => return Ok(file),
            Ok(()) | Err(TryLockError::WouldBlock) => {
                if let Some(on_wait) = on_wait.take() {
                    on_wait();
                }
            }
            Err(TryLockError::Error(error)) => return Err(cannot("lock", path)(error)),
        }
        tokio::time::sleep(LOCK_POLL).await;
    }
}
