//! The steps that prepare a machine.

use std::{collections::BTreeMap, num::NonZeroU16, path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::duration;
use crate::{Error, Result, yaml::is_variable_name};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename = "Step", deny_unknown_fields, rename_all = "camelCase")]
pub struct ProvisionStep {
    pub name: String,
    /// A script for `sh -e`, or for what its `#!` line names.
    pub run: Option<String>,
    #[serde(default)]
    pub when: When,
    /// If this script succeeds, the step is skipped. If it still fails afterwards, so does the step.
    pub check: Option<String>,
    /// Values are masked in the step's log.
    #[serde(default, deserialize_with = "scalars")]
    #[schemars(with = "BTreeMap<String, Value>")]
    pub env: BTreeMap<String, String>,
    pub wait_for: Option<WaitFor>,
    pub retry: Option<Retry>,
    /// For each attempt. It ends the script's whole process group.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<Value>")]
    pub timeout: Option<Duration>,
    /// The step is finished only once the machine has booted again.
    #[serde(default)]
    pub reboot: bool,
    /// Only on machines with any of these.
    #[serde(default)]
    pub roles: Vec<String>,
    /// Written before the script runs.
    #[serde(default)]
    pub files: Vec<File>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum When {
    /// Until it has succeeded, whatever changes later.
    #[default]
    Once,
    /// Also whenever its script, environment or files have changed.
    Changed,
    Always,
}

/// All that is given must hold.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitFor {
    pub file: Option<String>,
    /// Text that `file` must hold.
    pub contains: Option<String>,
    /// A TCP port that something on the machine listens on.
    pub port: Option<NonZeroU16>,
    pub command: Option<String>,
    /// How long to wait, if not until the run's deadline.
    #[serde(default, rename = "for", deserialize_with = "duration")]
    #[schemars(with = "Option<Value>")]
    pub limit: Option<Duration>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    /// How long to go on trying, if not until the run's deadline.
    #[serde(default, rename = "for", deserialize_with = "duration")]
    #[schemars(with = "Option<Value>")]
    pub limit: Option<Duration>,
}

/// It has one of `source` and `content`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    /// On the machine.
    pub path: String,
    /// A file here.
    pub source: Option<PathBuf>,
    pub content: Option<String>,
    /// In octal, such as `0600`. The default is the one that it has, or `0644`.
    #[serde(default, deserialize_with = "mode")]
    #[schemars(with = "Option<Value>")]
    pub mode: Option<u32>,
}

/// YAML has already read a bare `0644` as octal. A bare `644` is decimal, and is refused rather than guessed at.
fn mode<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    let mode = match Value::deserialize(from)? {
        Value::String(text) => u32::from_str_radix(&text, 8).ok().filter(|mode| *mode <= 0o7777),
        number => number.as_u64().and_then(|mode| mode.try_into().ok()).filter(|mode| *mode <= 0o777),
    };
    mode.map(Some).ok_or_else(|| de::Error::custom("write the mode in octal and in quotes, such as \"0644\""))
}

/// A number with a fraction is refused, since YAML reads `1.30` as `1.3`.
fn scalars<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let text = |(name, value): (String, Value)| match value {
        Value::String(text) => Ok((name, text)),
        _ if value.is_i64() || value.is_boolean() => Ok((name, value.to_string())),
        _ => Err(de::Error::custom(format!("put the value of {name} in quotes"))),
    };
    BTreeMap::deserialize(from)?.into_iter().map(text).collect()
}

impl ProvisionStep {
    pub(super) fn check(&self) -> Result<()> {
        let refuse = |why: String| Err(Error::input(format!("step `{}` {why}", self.name)));
        let waits = self.wait_for.as_ref();
        let mut texts = self
            .env
            .values()
            .chain(&self.run)
            .chain(&self.check)
            .chain(self.files.iter().map(|file| &file.path));
        if ["kubeadm-join", "kubeadm-upgrade", "kubeadm-reset"].contains(&self.name.as_str()) {
            refuse("has the name of one of Settle's own".into())
        } else if self.run.is_none()
            && self.check.is_none()
            && waits.is_none()
            && self.files.is_empty()
            && !self.reboot
        {
            refuse("does nothing; give it `run`".into())
        } else if let Some(name) = self.env.keys().find(|name| !is_variable_name(name)) {
            refuse(format!("cannot have a variable named `{name}`"))
        } else if texts.any(|text| text.contains('\0')) {
            refuse("holds a NUL character, which no script can be given".into())
        } else if let Some(file) = self
            .files
            .iter()
            .find(|file| file.source.is_some() == file.content.is_some() || !file.path.starts_with('/'))
        {
            refuse(format!("needs an absolute `path`, and one of `source` and `content`, for {}", file.path))
        } else if waits.is_some_and(|wait| {
            wait.file.is_none()
                && (wait.contains.is_some() || (wait.port.is_none() && wait.command.is_none()))
        }) {
            refuse("needs a `file`, a `port` or a `command` to wait for, and a `file` with `contains`".into())
        } else {
            Ok(())
        }
    }

    pub fn is_for(&self, roles: &[String]) -> bool {
        self.roles.is_empty() || self.roles.iter().any(|role| roles.contains(role))
    }
}
