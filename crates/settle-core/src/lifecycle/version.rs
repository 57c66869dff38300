use std::fmt;

/// A version of Kubernetes 1. Without a patch, it stands for any of that minor version.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub minor: u32,
    pub patch: Option<u32>,
}

impl Version {
    /// Reads `1.34`, `1.34.3` and `v1.34.3+build`.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers = text.trim().trim_start_matches('v').split(['-', '+']).next()?.strip_prefix("1.")?;
        let (minor, patch) =
            numbers.split_once('.').map_or((numbers, None), |(minor, patch)| (minor, Some(patch)));
        Some(Self { minor: minor.parse().ok()?, patch: patch.map(str::parse).transpose().ok()? })
    }

    pub fn satisfies(self, wanted: Self) -> bool {
        self.minor == wanted.minor && wanted.patch.is_none_or(|patch| self.patch == Some(patch))
    }

    pub(super) fn is_beyond(self, other: Self) -> bool {
        self > other && !self.satisfies(other)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}
