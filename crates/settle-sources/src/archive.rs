//! Unpacks what has come from elsewhere into one folder. Nothing can be written outside that folder, and nothing in it leads
//! outside.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Read},
    os::unix::fs::symlink,
    path::{Component, Path, PathBuf},
};

use settle_core::Result;
use tar::EntryType;

use crate::scratch::Scratch;

/// The most that a repository's files or an artifact may take, packed or unpacked.
pub(crate) const MAX_SIZE: u64 = 256 << 20;
const MAX_ENTRIES: usize = 100_000;
/// What a link points to once it has been cut. Reading it then fails, whereas a file that is missing could pass unnoticed.
const NOWHERE: &str = "/dev/null/this link leads outside its repository or artifact";

pub(crate) struct Unpacker {
    folder: Scratch,
    /// Each link with its target. They are made last, so that nothing is written through one.
    links: Vec<(PathBuf, PathBuf)>,
    size: u64,
    entries: usize,
}

impl Unpacker {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { folder: Scratch::new()?, links: Vec::new(), size: 0, entries: 0 })
    }

    pub(crate) fn add_tar(&mut self, tar: impl Read) -> io::Result<()> {
        // Headers take room too, and a long name is read into memory.
        for entry in tar::Archive::new(tar.take(MAX_SIZE * 2)).entries()? {
            let mut entry = entry?;
            let name = entry.path()?.into_owned();
            match entry.header().entry_type() {
                EntryType::Regular | EntryType::Continuous => {
                    self.add_file(&name, entry.size(), &mut entry)?
                }
                EntryType::Directory => fs::create_dir_all(self.place(&name)?)?,
                EntryType::Symlink => {
                    let link = self.place(&name)?;
                    self.links.push((link, entry.link_name()?.unwrap_or_default().into_owned()));
                }
                EntryType::Link => {
                    let original = self.place(&entry.link_name()?.unwrap_or_default())?;
                    let contents = fs::read(original)?;
                    self.add_file(&name, contents.len() as u64, &mut contents.as_slice())?;
                }
                EntryType::XGlobalHeader => {}
                _ => {
                    return Err(io::Error::other(format!(
                        "`{}` is not a file, a folder or a link",
                        name.display()
                    )));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn add_file(&mut self, name: &Path, size: u64, contents: &mut dyn Read) -> io::Result<()> {
        self.size = self.size.saturating_add(size);
        if self.size > MAX_SIZE {
            return Err(too_large());
        }
        if io::copy(contents, &mut fs::File::create(self.place(name)?)?)? != size {
            return Err(io::Error::other(format!("`{}` is cut short", name.display())));
        }
        Ok(())
    }

    /// Makes the links, and returns the folder.
    pub(crate) fn finish(self) -> io::Result<Scratch> {
        for (link, target) in &self.links {
            symlink(target, link)?;
        }
        let root = self.folder.path().canonicalize()?;
        let targets: Vec<Option<PathBuf>> = self
            .links
            .iter()
            .map(|(link, _)| link.canonicalize().ok().filter(|target| target.starts_with(&root)))
            .collect();
        let to_folders = self
            .links
            .iter()
            .zip(&targets)
            .filter(|(_, target)| target.as_ref().is_some_and(|target| target.is_dir()));
        let mut holders = BTreeSet::new();
        for ((link, _), _) in to_folders {
            holders.extend(link.parent().unwrap_or(link).canonicalize()?.ancestors().map(Path::to_owned));
        }
        for ((link, _), target) in self.links.iter().zip(targets) {
            fs::remove_file(link)?;
            // Links to folders within linked folders could multiply without end whatever walks them.
            symlink(target.filter(|target| !holders.contains(target)).unwrap_or(NOWHERE.into()), link)?;
        }
        Ok(self.folder)
    }

    /// Returns where an entry goes, and makes the folders above it.
    fn place(&mut self, name: &Path) -> io::Result<PathBuf> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(io::Error::other(format!("it has more than {MAX_ENTRIES} files")));
        }
        if !name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(io::Error::other(format!("`{}` would be outside its folder", name.display())));
        }
        let path = self.folder.path().join(name);
        fs::create_dir_all(self.folder.path().join(name.parent().unwrap_or(name)))?;
        Ok(path)
    }
}

pub(crate) fn too_large() -> io::Error {
    io::Error::other(format!("it is larger than {} MiB", MAX_SIZE >> 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Unpacks entries of a type, a name, and contents or a link's target. The names are not checked, as a builder's are.
    fn unpack(entries: &[(EntryType, &str, &str)]) -> io::Result<Scratch> {
        let mut tar = tar::Builder::new(Vec::new());
        for (kind, name, rest) in entries {
            let mut header = tar::Header::new_old();
            let contents = if kind.is_file() { *rest } else { "" };
            let fields = header.as_old_mut();
            fields.name[..name.len()].copy_from_slice(name.as_bytes());
            fields.linkname[..rest.len()].copy_from_slice(rest.as_bytes());
            header.set_entry_type(*kind);
            header.set_size(contents.len() as u64);
            header.set_cksum();
            tar.append(&header, contents.as_bytes())?;
        }
        let mut unpacker = Unpacker::new().unwrap();
        unpacker.add_tar(tar.into_inner()?.as_slice())?;
        unpacker.finish()
    }

    #[test]
    fn nothing_is_written_outside_the_folder() {
        use EntryType::*;
        let outside = Scratch::new().unwrap();
        let victim = outside.write("victim", "intact").unwrap();
        let (folder, file) = (outside.path().to_str().unwrap(), victim.to_str().unwrap());
        let relative = format!("a/../../{}/victim", outside.path().file_name().unwrap().display());
        for entries in [
            &[(Regular, file, "x")][..],
            &[(Regular, &relative, "x")],
            &[(Symlink, "door", folder), (Regular, "door/victim", "x")],
            &[(Symlink, "door", folder), (Symlink, "door/new", "x")],
            &[(Symlink, "same", file), (Regular, "same", "x")],
            &[(Link, "same", file), (Regular, "same", "x")],
            &[(Fifo, "pipe", "")],
        ] {
            assert!(unpack(entries).is_err(), "{entries:?}");
            assert_eq!(fs::read_to_string(&victim).unwrap(), "intact");
            assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1);
        }
    }

    #[test]
    fn a_link_works_only_if_it_stays_inside_and_leads_in_no_circle() {
        use EntryType::*;
        let folder = unpack(&[
            (Regular, "common/file", "text"),
            (Symlink, "app/file", "../common/file"),
            (Symlink, "app/folder", "../common"),
            (Link, "app/hard", "common/file"),
            (Symlink, "app/circle", ".."),
            (Symlink, "app/out", "/etc/passwd"),
            (Symlink, "app/chain", "out"),
        ]);
        let folder = folder.unwrap();
        let can_read = |name: &str| fs::read(folder.path().join("app").join(name)).is_ok();
        assert_eq!(["file", "folder/file", "hard"].map(can_read), [true; 3]);
        assert_eq!(["circle/common/file", "out", "chain"].map(can_read), [false; 3]);
    }
}
