//! Wraps a user's existing command so that it does not run again once it has succeeded.

use std::{ffi::OsString, os::unix::process::ExitStatusExt, process::ExitStatus};

use serde_json::json;
use settle_core::{Error, Result, event::Reporter};
use sha2::{Digest, Sha256};
use tokio::{process::Command, time::Instant};

use crate::{
    journal::{EntryState, JournalEntry, MachineSnapshot},
    machine::Machine,
    provisioner::Provisioner,
    script::{SCRIPT, exit_code, quote},
};

/// A command that is to succeed only once on this machine. Its success is recorded in the machine's journal,
/// and optionally in a marker file that other tools can see.
pub struct Guard<'a> {
    /// The machine whose journal is used. It must come from [`Machine::here`], because the command runs
    /// locally.
    pub machine: &'a Machine,
    /// The name under which the command is recorded.
    pub name: &'a str,
    /// The program and its arguments.
    pub command: &'a [OsString],
    /// The absolute path of a marker file. The command is skipped if the file shows an earlier success, and
    /// the file is written after a success.
    pub sentinel: Option<&'a str>,
    /// When to stop waiting for other runs of the command. The command itself has no time limit.
    pub deadline: Instant,
    pub reporter: &'a Reporter,
}

impl Guard<'_> {
    /// Runs the command and returns its exit code, or returns 0 without running it if it has succeeded
    /// before.
    pub async fn run(&self) -> Result<u8> {
        let Self { machine, reporter, .. } = *self;
        let name = &self.step();
        let provisioner = Provisioner::new(machine, self.deadline, reporter);
        let words: Vec<&[u8]> = self.command.iter().map(|word| word.as_encoded_bytes()).collect();
        let digest = hex::encode(&Sha256::digest(words.join(&0))[..16]);
        let mut snapshot = self.snapshot().await?;
        provisioner.warn_of(name, &snapshot.entry_state(name)?);
        loop {
            match (snapshot.entry_state(name)?, self.marker(&snapshot)?) {
                (EntryState::Valid(entry), _) | (_, EntryState::Valid(entry)) => {
                    if entry.run != provisioner.id {
                        let change =
                            if entry.digest == digest { "" } else { ", though its arguments have changed" };
                        reporter.note(format!(
                            "{} has succeeded before ({}), and is not run again{change}",
                            self.name, entry.started_at
                        ));
                    }
                    self.write_marker(&snapshot, &entry).await?;
                    return Ok(0);
                }
                // The marker was not written by Settle. It counts only if the journal shows no sign that the
                // command wrote it, since a script may write its own marker even when it fails, or may have
                // done so on the machine that this one was imaged from.
                (_, EntryState::Damaged)
                    if snapshot.attempt(name).is_none() && !self.is_marker_known_to_journal(&snapshot) =>
                {
                    reporter.note(format!(
                        "{} exists, so {} is not run; another tool wrote it, and it cannot be checked",
                        self.marker_path(),
                        self.name
                    ));
                    return Ok(0);
                }
                (_, EntryState::Damaged) if snapshot.attempt(name).is_none() => self.remove_marker().await?,
                (_, EntryState::Foreign) => {
                    reporter.warn(format!(
"{} was written on another machine, or before this one was reimaged, and does not count",
self.marker_path()
));
                    self.remove_marker().await?;
                }
                _ => {}
            }
            let attempt = snapshot.new_attempt();
            let mut entry = snapshot.new_entry(&digest, &provisioner.id);
            entry.sentinel = self.sentinel.map(Into::into);
            let script = format!(
                "{SCRIPT}\ndir={}\n{}\nguard \"$@\"",
                quote(&machine.state_dir),
                snapshot.claim_variables(name, &entry, &attempt)
            );
            let status =
                Command::new("/bin/sh").args(["-c", &script, "settle"]).args(self.command).status().await;
            let status = status.map_err(|error| Error::failed(format!("cannot run /bin/sh: {error}")))?;
            snapshot = self.snapshot().await?;
            // The command may itself exit with one of the script's codes, which the recorded attempt then
            // shows. For any other code the journal is no guide, since another run may have begun an attempt
            // by now.
            let is_code_of_script =
                matches!(status.code(), Some(0 | exit_code::BUSY..=exit_code::UNEQUIPPED));
            if snapshot.attempt(name) == Some(&attempt) || !is_code_of_script {
                return Ok(shell_exit_code(status));
            }
            if !status.success() {
                provisioner
                    .within_deadline(provisioner.handle_refused_claim(name, status.code(), ""))
                    .await?;
            }
        }
    }

    /// Removes the journal entry and the marker file, so that the command runs once more.
    pub async fn forget(&self) -> Result<()> {
        self.machine.forget(&self.step()).await?;
        self.remove_marker().await
    }

    async fn remove_marker(&self) -> Result<()> {
        self.machine
            .ask("remove the marker", &format!("rm -f -- {}", quote(self.marker_path())))
            .await
            .map(drop)
    }

    /// Returns the command's name in the journal. No step of a cluster file can have such a name, so the two
    /// never clash.
    fn step(&self) -> String {
        format!("{}.once", self.name)
    }

    /// Returns true if a journal entry or attempt names the marker file, which means that the guarded command
    /// wrote it and not another tool.
    fn is_marker_known_to_journal(&self, snapshot: &MachineSnapshot) -> bool {
        snapshot.sentinels().any(|marker_path| marker_path == self.marker_path())
    }

    /// Returns the path of the marker file, or an empty string if there is none.
    fn marker_path(&self) -> &str {
        self.sentinel.unwrap_or_default()
    }

    async fn snapshot(&self) -> Result<MachineSnapshot> {
        self.machine.snapshot_with_marker(self.marker_path()).await
    }

    /// Returns what the marker file says. A marker that another tool wrote counts as [`EntryState::Damaged`].
    fn marker(&self, snapshot: &MachineSnapshot) -> Result<EntryState> {
        snapshot.read(snapshot.sentinel.as_ref(), self.marker_path())
    }

    /// Writes `entry` to the marker file, unless the file already has contents that the command itself may
    /// have put there.
    async fn write_marker(&self, snapshot: &MachineSnapshot, entry: &JournalEntry) -> Result<()> {
        let is_blank = snapshot.sentinel.as_ref().is_none_or(String::is_empty);
        if self.sentinel.is_none() || !(is_blank || matches!(self.marker(snapshot)?, EntryState::Foreign)) {
            return Ok(());
        }
        let script = format!(
            "own_umask=$(umask)\nput {} 644 \"$(printf '%s\\n' {} | base64)\"",
            quote(self.marker_path()),
            quote(&json!(entry).to_string())
        );
        self.machine.ask(&format!("write {}", self.marker_path()), &script).await.map(drop)
    }
}

/// Returns the code that a shell would report for `status`: the exit code, or 128 plus the number of the
/// signal.
fn shell_exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(1)
}
