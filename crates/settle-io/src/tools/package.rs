//! The description of a pinned package.

/// A conda package that is pinned to one exact file.
#[derive(Debug, Clone, Copy)]
pub struct Package {
    /// The name of the package's file in the channel.
    pub file: &'static str,
    /// The size of the file in bytes.
    pub size: u64,
    /// The SHA-256 checksum of the file, in hexadecimal.
    pub sha256: &'static str,
    /// The paths of the files to unpack, which all go into one folder. A bare name means a file in `bin`.
    pub programs: &'static [&'static str],
}

impl Package {
    /// Returns the package's name and version without the build string, such as `etcd-3.4.16`.
    pub fn name(&self) -> &'static str {
        self.file.rsplit_once('-').map_or(self.file, |(name, _build)| name)
    }

    /// Returns the names that the programs have once they are unpacked.
    pub fn file_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.programs.iter().map(|path| path.rsplit_once('/').map_or(*path, |(_folder, name)| name))
    }
}
