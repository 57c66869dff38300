//! Parses and compares Kubernetes versions.

use std::fmt;

/// A Kubernetes version `1.MINOR.PATCH`. Without a patch number, it stands for any release of that minor version.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub minor: u32,
    pub patch: Option<u32>,
}

impl Version {
    /// Parses a version such as `1.34`, `1.34.3` or `v1.34.3+build`.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers = text.trim().trim_start_matches('v').split(['-', '+']).next()?.strip_prefix("1.")?;
        match numbers.split_once('.') {
            Some((minor, patch)) => {
                Some(Self { minor: minor.parse().ok()?, patch: Some(patch.parse().ok()?) })
            }
            None => Some(Self { minor: numbers.parse().ok()?, patch: None }),
        }
    }

    /// Returns true if this is the `wanted` version, or any patch of it if that names none.
    pub fn satisfies(self, wanted: Self) -> bool {
        self.minor == wanted.minor && wanted.patch.is_none_or(|patch| self.patch == Some(patch))
    }

    /// Returns true if this is later than every version that `other` stands for.
    pub(super) fn is_newer_than(self, other: Self) -> bool {
        self > other && !self.satisfies(other)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}
