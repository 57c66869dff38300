//! Files that stay whole through a crash and private to their owner.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::Path,
    time::Duration,
};

use settle_core::{Error, Result};

const LOCK_POLL: Duration = Duration::from_millis(50);

/// For `map_err`: "cannot {doing} {path}: {cause}".
pub fn cannot<'a>(doing: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |error| Error::failed(format!("cannot {doing} {}: {error}", path.display()))
}

pub fn create_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(cannot("create", path))
}

/// Replaces `path` in one step, with a file that only its owner can read.
pub fn write_private(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(contents.as_ref())?;
        file.as_file().sync_data()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(cannot("write", path))
}

/// `None` if there is no such file.
pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(cannot("read", path)),
    }
}

pub fn remove_dir_if_present(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(cannot("remove", path)(error)),
        _ => Ok(()),
    }
}

/// Holds an exclusive lock until the file is dropped or the process dies. The holder may delete the file.
pub async fn lock(path: &Path, on_wait: impl FnOnce()) -> Result<File> {
    let mut on_wait = Some(on_wait);
    loop {
        create_private_dir(path.parent().unwrap_or(path))?;
        let file =
            File::options().create(true).append(true).mode(0o600).open(path).map_err(cannot("open", path))?;
        match file.try_lock() {
            Ok(()) if file.metadata().is_ok_and(|metadata| metadata.nlink() > 0) => return Ok(file),
            Ok(()) | Err(TryLockError::WouldBlock) => on_wait.take().into_iter().for_each(|say| say()),
            Err(TryLockError::Error(error)) => return Err(cannot("lock", path)(error)),
        }
        tokio::time::sleep(LOCK_POLL).await;
    }
}
