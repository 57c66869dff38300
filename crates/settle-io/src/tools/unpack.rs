//! Extracts programs from a conda package, which is either a bzip2 tarball or a zip file that holds a zstd
//! tarball.

use std::{
    fs,
    fs::File,
    io,
    io::{Cursor, Read},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use settle_core::Result;

use super::package::Package;
use crate::files;

/// Unpacks the package's programs into the folder `target`. They are written to a temporary folder that is
/// then renamed, so `target` is never incomplete.
pub(super) fn programs(package: &Package, archive: &[u8], target: &Path) -> Result<()> {
    let partial = target.with_added_extension("partial");
    files::remove_dir_if_present(&partial)?;
    files::create_private_dir(&partial)?;
    extract(package, archive, &partial).map_err(files::cannot("unpack into", &partial))?;
    files::remove_dir_if_present(target)?;
    fs::rename(&partial, target).map_err(files::cannot("create", target))
}

/// Opens the tarball inside either format of package, and copies the programs from it into `folder`.
fn extract(package: &Package, archive: &[u8], folder: &Path) -> io::Result<()> {
    let Some(stem) = package.file.strip_suffix(".conda") else {
        return copy_programs(package, bzip2::read::BzDecoder::new(archive), folder);
    };
    let mut outer = zip::ZipArchive::new(Cursor::new(archive))?;
    copy_programs(package, zstd::Decoder::new(outer.by_name(&format!("pkg-{stem}.tar.zst"))?)?, folder)
}

/// Copies the package's programs from `tarball` into `folder`, and fails if one of them is not there.
fn copy_programs(package: &Package, tarball: impl Read, folder: &Path) -> io::Result<()> {
    let mut missing: Vec<(&str, &str)> = package.programs.iter().copied().zip(package.file_names()).collect();
    for entry in tar::Archive::new(tarball).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let is_this_entry =
            |program: &str| path == Path::new(program) || path == Path::new("bin").join(program);
        if let Some(index) = missing.iter().position(|(program, _)| is_this_entry(program)) {
            let (_, name) = missing.swap_remove(index);
            let program = folder.join(name);
            let mut file = File::options().write(true).create_new(true).mode(0o755).open(program)?;
            io::copy(&mut entry, &mut file)?;
            file.sync_data()?;
        }
        if missing.is_empty() {
            return Ok(());
        }
    }
    let names: Vec<&str> = missing.into_iter().map(|(_, name)| name).collect();
    Err(io::Error::other(format!("{} has no {}", package.file, names.join(", "))))
}
