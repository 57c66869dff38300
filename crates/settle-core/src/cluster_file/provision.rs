//! The provisioning steps of a cluster file, which prepare a machine.

use std::{collections::BTreeMap, num::NonZeroU16, path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::lenient::duration;
use crate::{Error, Result, yaml::is_variable_name};

/// One step in preparing a machine. A journal on the machine remembers which steps have succeeded.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename = "Step", deny_unknown_fields, rename_all = "camelCase")]
pub struct ProvisionStep {
    /// The name by which the journal remembers this step.
    pub name: String,
    /// The script to run. It is run by `sh -e`, unless it starts with a `#!` line.
    pub run: Option<String>,
    #[serde(default)]
    pub when: When,
    /// A script that succeeds if the step is not needed, which skips it. If it still fails afterwards, the
    /// step fails.
    pub check: Option<String>,
    /// Environment variables for the scripts. Their values are masked in the step's log.
    #[serde(default, deserialize_with = "scalars")]
    #[schemars(with = "BTreeMap<String, Value>")]
    pub env: BTreeMap<String, String>,
    /// What must be true on the machine before the step starts.
    pub wait_for: Option<WaitFor>,
    /// Tries the step again if it fails, with growing pauses.
    pub retry: Option<Retry>,
    /// How long each attempt may take, such as `5m`. After that, the script's whole process group is ended.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<Value>")]
    pub timeout: Option<Duration>,
    /// Whether the step needs a reboot. If so, it is finished only once the machine has booted again.
    #[serde(default)]
    pub reboot: bool,
    /// Whether the step waits for `kubeadm upgrade` when its host is upgraded, as one that installs the kubelet
    /// should. At any other time it runs in its place in the list.
    #[serde(default)]
    pub after_kubeadm_upgrade: bool,
    /// Limits the step to machines that have at least one of these roles.
    #[serde(default)]
    pub roles: Vec<String>,
    /// Files to write to the machine before the script runs.
    #[serde(default)]
    pub files: Vec<File>,
}

/// Says when a step runs: `once`, whenever it has `changed`, or `always`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum When {
    /// The step runs until it has succeeded once, whatever changes later.
    #[default]
    Once,
    /// The step also runs again whenever its script, its environment or its files have changed.
    Changed,
    Always,
}

/// What a step waits for. Everything that is given must be true.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitFor {
    /// A file that must exist on the machine.
    pub file: Option<String>,
    /// Text that `file` must contain.
    pub contains: Option<String>,
    /// A TCP port that something on the machine must be listening on.
    pub port: Option<NonZeroU16>,
    /// A command that must succeed.
    pub command: Option<String>,
    /// How long to wait, such as `2m`. The default is until the run's deadline.
    #[serde(default, rename = "for", deserialize_with = "duration")]
    #[schemars(with = "Option<Value>")]
    pub limit: Option<Duration>,
}

/// How a step that fails is tried again.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    /// How long to keep trying, such as `2m`. The default is until the run's deadline.
    #[serde(default, rename = "for", deserialize_with = "duration")]
    #[schemars(with = "Option<Value>")]
    pub limit: Option<Duration>,
}

/// A file to write to the machine. Give it exactly one of `source` and `content`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    /// The absolute path to write it to.
    pub path: String,
    /// A file on the machine that runs Settle, to copy the contents from.
    pub source: Option<PathBuf>,
    /// The contents, as text.
    pub content: Option<String>,
    /// Its permissions in octal, such as `"0600"`. The default is those that it already has, or `0644` if it
    /// is new.
    #[serde(default, deserialize_with = "mode")]
    #[schemars(with = "Option<Value>")]
    pub mode: Option<u32>,
}

/// Deserializes a file's mode. YAML has already read a bare `0644` as octal. A bare `644` is decimal, and is
/// refused rather than guessed at.
fn mode<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    let mode = match Value::deserialize(from)? {
        Value::String(text) => u32::from_str_radix(&text, 8).ok().filter(|mode| *mode <= 0o7777),
        number => number.as_u64().and_then(|mode| mode.try_into().ok()).filter(|mode| *mode <= 0o777),
    };
    mode.map(Some).ok_or_else(|| de::Error::custom("write the mode in octal and in quotes, such as \"0644\""))
}

/// Deserializes variables whose values are text, integers or booleans. A number with a fraction is refused,
/// since YAML reads `1.30` as `1.3`.
fn scalars<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let text = |(name, value): (String, Value)| match value {
        Value::String(text) => Ok((name, text)),
        _ if value.is_i64() || value.is_boolean() => Ok((name, value.to_string())),
        _ => Err(de::Error::custom(format!("put the value of {name} in quotes"))),
    };
    BTreeMap::deserialize(from)?.into_iter().map(text).collect()
}

impl ProvisionStep {
    /// Checks that the step does something, and that its fields make sense together.
    pub(super) fn check(&self) -> Result<()> {
        let refuse = |why: &str| Err(Error::input(format!("step `{}` {why}", self.name)));
        if ["kubeadm-join", "kubeadm-upgrade", "kubeadm-reset"].contains(&self.name.as_str()) {
            return refuse("has the name of one of Settle's own");
        }
        let has_script = self.run.is_some() || self.check.is_some();
        if !has_script && self.wait_for.is_none() && self.files.is_empty() && !self.reboot {
            return refuse("does nothing; give it `run`");
        }
        if let Some(name) = self.env.keys().find(|name| !is_variable_name(name)) {
            return refuse(&format!("cannot have a variable named `{name}`"));
        }
        let paths = self.files.iter().map(|file| &file.path);
        if self.env.values().chain(&self.run).chain(&self.check).chain(paths).any(|text| text.contains('\0'))
        {
            return refuse("holds a NUL character, which no script can be given");
        }
        for File { path, source, content, .. } in &self.files {
            if source.is_some() == content.is_some() || !path.starts_with('/') {
                return refuse(&format!(
                    "needs an absolute `path`, and one of `source` and `content`, for {path}"
                ));
            }
        }
        if let Some(wait) = &self.wait_for
            && wait.file.is_none()
            && (wait.contains.is_some() || (wait.port.is_none() && wait.command.is_none()))
        {
            return refuse(
                "needs a `file`, a `port` or a `command` to wait for, and a `file` with `contains`",
            );
        }
        Ok(())
    }

    /// Returns true if this step runs on a machine with these roles.
    pub fn is_for(&self, roles: &[String]) -> bool {
        self.roles.is_empty() || self.roles.iter().any(|role| roles.contains(role))
    }
}
