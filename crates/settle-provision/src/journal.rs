//! Reads a machine's journal of provisioning steps, and decides from it what each step still needs.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use settle_core::{Result, cluster_file::provision::When};
use sha2::{Digest, Sha256};

use crate::{script::quote, task::Task};

/// The version of the journal entries that this release writes. A newer entry is refused.
const FORMAT: u64 = 1;

/// The record that a step has succeeded, as stored on the machine.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JournalEntry {
    /// The format's version. Its stored name is distinctive so that Settle's marker files can be told from
    /// any other.
    #[serde(rename = "settleFormat")]
    format: u64,
    /// A digest of the inputs that the step ran with.
    pub(crate) digest: String,
    /// A digest of the id of the machine that the step ran on.
    machine: String,
    /// The id of the boot during which the step ran.
    pub(crate) boot: String,
    /// The random id of the run of Settle that started the step.
    pub(crate) run: String,
    pub started_at: String,
    /// True if the step has run but is finished only once the machine has rebooted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_reboot: bool,
    /// Free text that the caller wants to find again later, such as the cluster that a host has joined.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
    /// The path of the marker file that goes with the entry, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sentinel: Option<String>,
}

/// What was found where a step's journal entry or a marker file is expected.
#[derive(Debug, Clone)]
pub enum EntryState {
    /// There is no such file.
    Absent,
    /// The file is empty, cut short or not in Settle's format.
    Damaged,
    /// The entry was written on another machine, or before this one was reimaged.
    Foreign,
    /// The entry is whole, and was written on this machine.
    Valid(JournalEntry),
}

/// The state of a machine and its journal at one moment.
#[derive(Debug, Clone, Default)]
pub struct MachineSnapshot {
    /// A digest of the machine's id.
    machine: String,
    /// The id of the current boot.
    pub(crate) boot: String,
    /// The journal entry of each step, in base64.
    entries: BTreeMap<String, String>,
    /// For each step with an attempt that has not succeeded, the id of that attempt.
    attempts: BTreeMap<String, String>,
    /// For each such attempt, the entry that its success would have written, in base64.
    intended: BTreeMap<String, String>,
    /// The steps whose attempt is still running, or ended within the last hour and after the kubelet's
    /// kubeconfig was written.
    recent: BTreeSet<String>,
    /// The contents of the marker file in base64, if one was asked for and exists.
    pub(crate) sentinel: Option<String>,
    /// True if the machine has a kubelet's kubeconfig, and so is a node of some cluster.
    pub has_kubelet: bool,
}

/// What has to happen next for a step to be finished.
#[derive(Debug, PartialEq)]
pub(crate) enum NextAction {
    /// The step is finished. `has_changed` is true if its inputs are no longer those that it ran with.
    Nothing { has_changed: bool },
    /// The step has to run.
    Run,
    /// The step has run, and the machine has to reboot.
    Reboot,
    /// The machine has rebooted after the step, which is finished if its check passes.
    Verify,
}

impl MachineSnapshot {
    /// Parses the output of the `survey` function in `machine.sh`.
    pub(crate) fn parse(text: &str) -> Self {
        let mut snapshot = Self::default();
        for line in text.lines() {
            let mut words = line.split(' ').map(str::to_owned);
            let [what, step, value] = std::array::from_fn(|_| words.next().unwrap_or_default());
            match what.as_str() {
                // A machine id is confidential, so only a digest of it is kept.
                "machine" => snapshot.machine = hex::encode(&Sha256::digest(format!("settle {value}"))[..16]),
                "boot" => snapshot.boot = value,
                "kubelet" => snapshot.has_kubelet = true,
                "sentinel" => snapshot.sentinel = Some(value),
                "entry" => {
                    snapshot.entries.insert(step, value);
                }
                "next" => {
                    snapshot.intended.insert(step, value);
                }
                "recent" => {
                    snapshot.recent.insert(step);
                }
                "attempt" => {
                    snapshot.attempts.insert(step, value);
                }
                _ => {}
            }
        }
        snapshot
    }

    /// Returns the names of the steps that have an entry or an attempt.
    pub fn steps(&self) -> BTreeSet<&str> {
        self.entries.keys().chain(self.attempts.keys()).map(String::as_str).collect()
    }

    /// Returns the state of a step's journal entry. It fails if a newer release of Settle wrote the entry.
    pub fn entry_state(&self, step: &str) -> Result<EntryState> {
        self.read(self.entries.get(step), &format!("the journal entry of {step}"))
    }

    /// Decodes a journal entry or marker file, and checks that it is from this machine. `name` describes it
    /// in errors.
    pub(crate) fn read(&self, encoded: Option<&String>, name: &str) -> Result<EntryState> {
        let Some(encoded) = encoded else { return Ok(EntryState::Absent) };
        let stored = decode(encoded);
        settle_core::refuse_newer(name, &stored["settleFormat"], FORMAT)?;
        Ok(match JournalEntry::deserialize(stored) {
            Ok(entry) if entry.machine == self.machine => EntryState::Valid(entry),
            Ok(_) => EntryState::Foreign,
            Err(_) => EntryState::Damaged,
        })
    }

    /// Returns the shell variables with which `machine.sh` claims `step` for an attempt that is to write
    /// `entry`. They include the entry that this snapshot saw, so that the script can refuse if the journal
    /// has changed since.
    pub(crate) fn claim_variables(&self, step: &str, entry: &JournalEntry, attempt: &str) -> String {
        let expected = self.entries.get(step).map_or("", String::as_str);
        format!(
            "step={} expected={} entry={} attempt={attempt}",
            quote(step),
            quote(expected),
            quote(&json!(entry).to_string())
        )
    }

    /// Returns the id of an attempt at `step` that was begun on this machine and has not succeeded.
    pub fn attempt(&self, step: &str) -> Option<&str> {
        self.attempts.get(step).map(String::as_str).filter(|id| id.starts_with(&self.machine))
    }

    /// Returns a new attempt id. It starts with the machine's digest, so that an attempt copied in a disk
    /// image is not taken for this machine's.
    pub(crate) fn new_attempt(&self) -> String {
        format!("{}-{:016x}", self.machine, fastrand::u64(..))
    }

    /// Returns the note of an unfinished attempt at `step`. It returns `None` if the machine has a kubelet
    /// and the attempt is not recent, since the machine may then have become a node in another way.
    pub fn unfinished(&self, step: &str) -> Option<String> {
        self.attempt(step)?;
        if self.has_kubelet && !self.recent.contains(step) {
            return None;
        }
        Some(decode(self.intended.get(step)?)["note"].as_str()?.into())
    }

    /// Returns the paths of the marker files that any entry or attempt names, whichever machine it is from.
    pub(crate) fn sentinels(&self) -> impl Iterator<Item = String> {
        self.entries
            .values()
            .chain(self.intended.values())
            .filter_map(|encoded| Some(decode(encoded)["sentinel"].as_str()?.into()))
    }

    /// Returns the entry for a step that starts now on this machine, with inputs of this `digest`, in the run
    /// with the id `run`.
    pub(crate) fn new_entry(&self, digest: &str, run: &str) -> JournalEntry {
        JournalEntry {
            format: FORMAT,
            digest: digest.into(),
            machine: self.machine.clone(),
            boot: self.boot.clone(),
            run: run.into(),
            started_at: format!("{:.0}", Timestamp::now()),
            awaits_reboot: false,
            note: String::new(),
            sentinel: None,
        }
    }

    /// Decides what the run with the id `run` has to do next about `task`.
    pub(crate) fn next_action(&self, task: &Task, run: &str) -> Result<NextAction> {
        let EntryState::Valid(entry) = self.entry_state(&task.step.name)? else { return Ok(NextAction::Run) };
        let has_changed = entry.digest != task.digest();
        Ok(match task.step.when {
            _ if entry.awaits_reboot && entry.boot == self.boot => NextAction::Reboot,
            _ if entry.awaits_reboot => NextAction::Verify,
            _ if entry.run == run => NextAction::Nothing { has_changed: false },
            When::Always => NextAction::Run,
            // A failed attempt with other inputs may have undone the step's work.
            When::Changed if has_changed || self.attempt(&task.step.name).is_some() => NextAction::Run,
            _ => NextAction::Nothing { has_changed },
        })
    }

    /// Returns true if `task` still has to run or finish. A step that runs always counts as finished once it
    /// has succeeded with its present inputs.
    pub fn is_due(&self, task: &Task) -> Result<bool> {
        Ok(match self.entry_state(&task.step.name)? {
            EntryState::Valid(entry) if task.step.when == When::Always => {
                entry.awaits_reboot
                    || entry.digest != task.digest()
                    || self.attempt(&task.step.name).is_some()
            }
            _ => !matches!(self.next_action(task, "")?, NextAction::Nothing { .. }),
        })
    }

    /// Returns true if `task` will not run again although its inputs have changed since it ran.
    pub fn is_outdated(&self, task: &Task) -> bool {
        matches!(self.next_action(task, ""), Ok(NextAction::Nothing { has_changed: true }))
    }
}

/// Decodes base64 that holds JSON. Anything else gives `Null`.
fn decode(encoded: &str) -> Value {
    serde_json::from_slice(&BASE64_STANDARD.decode(encoded).unwrap_or_default()).unwrap_or_default()
}
