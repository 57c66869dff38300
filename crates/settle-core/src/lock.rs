//! `settle.lock`, which pins each remote source of the cluster files in one folder to a commit or a digest.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, yaml};

pub const FILE_NAME: &str = "settle.lock";
/// The version of the file that this release writes.
const FORMAT: u64 = 1;
const BEFORE_ENVIRONMENT: &str = " --env ";
const HEADER: &str = "# `settle lock` writes this file. Commit it, and do not edit it.\n";

/// What a cluster file asks for. None of it is secret.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    pub kind: SourceKind,
    pub url: String,
    /// The chart's name, if the URL is that of a chart repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<String>,
    /// The branch, tag, version or range.
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SourceKind {
    Git,
    Oci,
    Chart,
    Manifest,
    Kustomization,
}

/// What a source was found to be.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    /// A commit's hash, or else `sha256:` and a digest.
    pub pin: String,
    /// The exact version of a chart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The digest of a commit's files as a tar archive. Only git can check them against the commit itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Lock {
    /// The folder of `settle vendor`, from that of the lock.
    pub vendor: Option<PathBuf>,
    /// Each source with its pin, and with the files and environments that use it.
    entries: BTreeMap<Source, (Pin, BTreeSet<String>)>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    vendor: Option<PathBuf>,
    sources: Vec<StoredEntry>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredEntry {
    #[serde(flatten)]
    source: Source,
    #[serde(flatten)]
    pin: Pin,
    used_by: BTreeSet<String>,
}

/// Returns the name by which a lock knows one environment of a cluster file.
pub fn user_name(file: &str, environment: Option<&str>) -> String {
    environment.map_or_else(|| file.into(), |environment| format!("{file}{BEFORE_ENVIRONMENT}{environment}"))
}

impl Lock {
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        let advice = "restore it, or delete it and run `settle lock`";
        let damaged = |error: Error| error.about("the lock is damaged").hint(advice);
        let document = yaml::parse(name, bytes, 3).map_err(damaged)?.pop();
        let document = document.ok_or_else(|| Error::input(format!("{name} is empty")).hint(advice))?;
        crate::refuse_newer(name, &document.value["format"], FORMAT)?;
        let stored: Stored = yaml::deserialize(&document).map_err(damaged)?;
        let mut lock = Self { vendor: stored.vendor, entries: BTreeMap::new() };
        for (index, StoredEntry { source, pin, used_by }) in stored.sources.into_iter().enumerate() {
            // A pin becomes the name of a file and an argument of git.
            let is_valid =
                if source.kind == SourceKind::Git { is_commit(&pin.pin) } else { is_digest(&pin.pin) };
            if !is_valid || lock.entries.insert(source, (pin, used_by)).is_some() {
                let error = Error::input("this pin is malformed or repeated");
                return Err(damaged(error.at(&document.lines.locate(&format!("/sources/{index}")))));
            }
        }
        Ok(lock)
    }

    pub fn to_yaml(&self) -> Result<String> {
        let entries = self.entries.clone().into_iter();
        let sources = entries.map(|(source, (pin, used_by))| StoredEntry { source, pin, used_by }).collect();
        let text = serde_saphyr::to_string(&Stored { format: FORMAT, vendor: self.vendor.clone(), sources });
        text.map(|text| format!("{HEADER}{text}"))
            .map_err(|error| Error::failed(format!("cannot write the lock: {error}")))
    }

    pub fn get(&self, source: &Source) -> Option<&Pin> {
        self.entries.get(source).map(|(pin, _)| pin)
    }

    pub fn pins(&self) -> impl Iterator<Item = (&Source, &Pin)> {
        self.entries.iter().map(|(source, (pin, _))| (source, pin))
    }

    /// Returns the pins that `earlier` lacks, or has another value for.
    pub fn pins_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (&'a Source, &'a Pin)> {
        self.pins().filter(|(source, pin)| earlier.get(source) != Some(pin))
    }

    /// Returns the sources that were pinned for `user`.
    pub fn sources_of(&self, user: &str) -> impl Iterator<Item = &Source> {
        self.entries.iter().filter(move |(_, (_, users))| users.contains(user)).map(|(source, _)| source)
    }

    /// Says that `user` has these sources with these pins. A source has one pin, whoever uses it.
    pub fn add(&mut self, user: &str, pins: BTreeMap<Source, Pin>) {
        for (source, pin) in pins {
            let mut users = self.entries.remove(&source).map(|(_, users)| users).unwrap_or_default();
            users.insert(user.into());
            self.entries.insert(source, (pin, users));
        }
    }

    /// Returns the names of the cluster files that use any source.
    pub fn files(&self) -> BTreeSet<String> {
        let users = self.entries.values().flat_map(|(_, users)| users);
        users.map(|user| user.split(BEFORE_ENVIRONMENT).next().unwrap_or(user).into()).collect()
    }

    /// Forgets one environment of a file, or without an `environment` all of the file.
    pub fn forget(&mut self, file: &str, environment: Option<&str>) {
        let any_environment = user_name(file, Some(""));
        let is_meant = |user: &String| {
            *user == user_name(file, environment)
                || (environment.is_none() && user.starts_with(&any_environment))
        };
        self.entries.retain(|_, (_, users)| {
            users.retain(|user| !is_meant(user));
            !users.is_empty()
        });
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(chart) = &self.chart {
            write!(f, "{chart} from ")?;
        }
        f.write_str(&self.url)?;
        self.reference.iter().try_for_each(|reference| write!(f, " at {reference}"))
    }
}

impl Pin {
    pub fn new(pin: impl Into<String>) -> Self {
        Self { pin: pin.into(), version: None, archive: None }
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.version.iter().try_for_each(|version| write!(f, "{version}, "))?;
        f.write_str(&self.pin)
    }
}

/// Returns true for the full hash of a git commit, in either of git's formats.
pub fn is_commit(text: &str) -> bool {
    [40, 64].contains(&text.len()) && is_hex(text)
}

pub fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(|hex| hex.len() == 64 && is_hex(hex))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
