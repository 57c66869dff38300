//! What a machine's journal says, and what follows from it for a step.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use settle_core::{Result, cluster_file::provision::When};
use sha2::{Digest, Sha256};

use crate::Task;

const FORMAT: u64 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JournalEntry {
    /// Named so that a marker file of ours can be told from any other.
    #[serde(rename = "settleFormat")]
    format: u64,
    pub(crate) digest: String,
    machine: String,
    pub(crate) boot: String,
    pub(crate) run: String,
    pub started_at: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_reboot: bool,
    /// Whatever the step's owner wants to remember.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sentinel: Option<String>,
}

/// What a step's entry, or a marker file, amounts to.
#[derive(Debug, Clone)]
pub enum EntryState {
    Absent,
    /// It is empty or cut short.
    Damaged,
    /// It was written on another machine, or before this one was reimaged.
    Foreign,
    Valid(JournalEntry),
}

/// One look at a machine.
#[derive(Debug, Clone, Default)]
pub struct MachineSnapshot {
    machine: String,
    pub(crate) boot: String,
    /// By step, in base64.
    entries: BTreeMap<String, String>,
    /// The ids of the attempts that have not succeeded, by step.
    attempts: BTreeMap<String, String>,
    /// The entries that those would have had.
    intended: BTreeMap<String, String>,
    /// The steps whose attempt still runs, or ended within the hour and after the kubelet's kubeconfig was written.
    recent: BTreeSet<String>,
    pub(crate) sentinel: Option<String>,
    /// It is a node of some cluster.
    pub has_kubelet: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Need {
    /// With whether its inputs have changed since.
    Nothing {
        has_changed: bool,
    },
    Run,
    Reboot,
    /// It has rebooted, and is finished if its check holds.
    Verify,
}

impl MachineSnapshot {
    pub(crate) fn parse(text: &str) -> Self {
        let mut survey = Self::default();
        for line in text.lines() {
            let mut words = line.split(' ').map(str::to_owned);
            let [what, step, value] = std::array::from_fn(|_| words.next().unwrap_or_default());
            match what.as_str() {
                // A machine id is not meant to leave its machine as it is.
                "machine" => survey.machine = hex::encode(&Sha256::digest(format!("settle {value}"))[..16]),
                "boot" => survey.boot = value,
                "kubelet" => survey.has_kubelet = true,
                "sentinel" => survey.sentinel = Some(value),
                "entry" => drop(survey.entries.insert(step, value)),
                "next" => drop(survey.intended.insert(step, value)),
                "recent" => drop(survey.recent.insert(step)),
                "attempt" => drop(survey.attempts.insert(step, value)),
                _ => {}
            }
        }
        survey
    }

    /// Those that have an entry or an attempt.
    pub fn steps(&self) -> BTreeSet<&str> {
        self.entries.keys().chain(self.attempts.keys()).map(String::as_str).collect()
    }

    pub fn standing(&self, step: &str) -> Result<EntryState> {
        self.read(self.entries.get(step), &format!("the journal entry of {step}"))
    }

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

    pub(crate) fn encoded(&self, step: &str) -> &str {
        self.entries.get(step).map_or("", String::as_str)
    }

    /// The id of an attempt at this step that was begun here and has not succeeded.
    pub fn attempt(&self, step: &str) -> Option<&str> {
        self.attempts.get(step).map(String::as_str).filter(|id| id.starts_with(&self.machine))
    }

    pub(crate) fn new_attempt(&self) -> String {
        format!("{}-{:016x}", self.machine, fastrand::u64(..))
    }

    /// The note of an unfinished attempt at `step`, unless the machine may since have become a node in another way.
    pub fn unfinished(&self, step: &str) -> Option<String> {
        self.attempt(step).filter(|_| !self.has_kubelet || self.recent.contains(step))?;
        Some(decode(self.intended.get(step)?)["note"].as_str()?.into())
    }

    /// The markers that any entry or attempt names, whichever machine it is from.
    pub(crate) fn sentinels(&self) -> impl Iterator<Item = String> {
        self.entries
            .values()
            .chain(self.intended.values())
            .filter_map(|encoded| Some(decode(encoded)["sentinel"].as_str()?.into()))
    }

    pub(crate) fn entry(&self, digest: &str, run: &str) -> JournalEntry {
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

    /// What the run of this id has to do about `task`.
    pub(crate) fn need(&self, task: &Task, run: &str) -> Result<Need> {
        let EntryState::Valid(entry) = self.standing(&task.step.name)? else { return Ok(Need::Run) };
        let has_changed = entry.digest != task.digest();
        Ok(match task.step.when {
            _ if entry.awaits_reboot && entry.boot == self.boot => Need::Reboot,
            _ if entry.awaits_reboot => Need::Verify,
            _ if entry.run == run => Need::Nothing { has_changed: false },
            When::Always => Need::Run,
            // An attempt with other inputs may have undone it.
            When::Changed if has_changed || self.attempt(&task.step.name).is_some() => Need::Run,
            _ => Need::Nothing { has_changed },
        })
    }

    /// Whether `task` is unfinished. One that runs always counts only until it has first succeeded.
    pub fn is_due(&self, task: &Task) -> Result<bool> {
        Ok(match self.standing(&task.step.name)? {
            EntryState::Valid(entry) if task.step.when == When::Always => {
                entry.awaits_reboot
                    || entry.digest != task.digest()
                    || self.attempt(&task.step.name).is_some()
            }
            _ => !matches!(self.need(task, "")?, Need::Nothing { .. }),
        })
    }

    /// Whether `task` is finished for good, though its inputs are no longer those that it ran with.
    pub fn is_outdated(&self, task: &Task) -> bool {
        matches!(self.need(task, ""), Ok(Need::Nothing { has_changed: true }))
    }
}

fn decode(encoded: &str) -> Value {
    serde_json::from_slice(&BASE64_STANDARD.decode(encoded).unwrap_or_default()).unwrap_or_default()
}
