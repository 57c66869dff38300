//! Keeps an existing script from running again once it has succeeded.

use std::{ffi::OsString, os::unix::process::ExitStatusExt};

use serde_json::json;
use settle_core::{Error, Result, event::Reporter};
use sha2::{Digest, Sha256};
use tokio::{process::Command, time::Instant};

use crate::{
    EntryState, JournalEntry, Machine, MachineSnapshot, Provisioner,
    machine::{LIBRARY, quote},
    run::claim,
};

pub struct Guard<'a> {
    /// It must be this one.
    pub machine: &'a Machine,
    pub name: &'a str,
    pub command: &'a [OsString],
    /// The absolute path of a marker file to honour and to write.
    pub sentinel: Option<&'a str>,
    /// For waiting on other runs. The command itself is not limited.
    pub deadline: Instant,
    pub reporter: &'a Reporter,
}

impl Guard<'_> {
    /// The command's exit code, or 0 if it has succeeded before.
    pub async fn run(&self) -> Result<u8> {
        let Self { machine, reporter, .. } = *self;
        let name = &self.step();
        let run = Provisioner::new(machine, self.deadline, reporter);
        let words: Vec<&[u8]> = self.command.iter().map(|word| word.as_encoded_bytes()).collect();
        let digest = hex::encode(&Sha256::digest(words.join(&0))[..16]);
        let mut survey = self.survey().await?;
        run.warn_of(name, &survey.standing(name)?);
        loop {
            match (survey.standing(name)?, self.marker(&survey)?) {
                (EntryState::Valid(entry), _) | (_, EntryState::Valid(entry)) => {
                    if entry.run != run.id {
                        let change =
                            if entry.digest == digest { "" } else { ", though its arguments have changed" };
                        reporter.note(format!(
                            "{} has succeeded before ({}), and is not run again{change}",
                            self.name, entry.started_at
                        ));
                    }
                    return self.mark(&survey, &entry).await.map(|()| 0);
                }
                // A script may write its own marker even when it fails, or may have on the machine that was imaged.
                (_, EntryState::Damaged)
                    if survey.attempt(name).is_none() && !self.is_scripts_own(&survey) =>
                {
                    reporter.note(format!(
                        "{} exists, so {} is not run; another tool wrote it, and it cannot be checked",
                        self.path(),
                        self.name
                    ));
                    return Ok(0);
                }
                (_, EntryState::Damaged) if survey.attempt(name).is_none() => self.remove_marker().await?,
                (_, EntryState::Foreign) => {
                    reporter.warn(format!("{} was written on another machine, or before this one was reimaged, and does not count", self.path()));
                    self.remove_marker().await?;
                }
                _ => {}
            }
            let (mut entry, attempt) = (survey.entry(&digest, &run.id), survey.new_attempt());
            entry.sentinel = self.sentinel.map(Into::into);
            let script = format!(
                "{LIBRARY}\ndir={}\n{}\nguard \"$@\"",
                quote(&machine.state_dir),
                claim(&survey, name, &json!(entry).to_string(), &attempt)
            );
            let status =
                Command::new("/bin/sh").args(["-c", &script, "settle"]).args(self.command).status().await;
            let status = status.map_err(|error| Error::failed(format!("cannot run /bin/sh: {error}")))?;
            survey = self.survey().await?;
            // Another run may have begun an attempt of its own by now.
            if survey.attempt(name) == Some(&attempt) || !matches!(status.code(), Some(0 | 101..=105)) {
                return Ok(status
                    .code()
                    .or(status.signal().map(|signal| 128 + signal))
                    .and_then(|code| code.try_into().ok())
                    .unwrap_or(1));
            }
            if !status.success() {
                run.bound(run.is_overtaken(name, status.code(), "")).await?;
            }
        }
    }

    /// Lets it run once more.
    pub async fn forget(&self) -> Result<()> {
        self.machine.forget(&self.step()).await?;
        self.remove_marker().await
    }

    async fn remove_marker(&self) -> Result<()> {
        self.machine.ask("remove the marker", &format!("rm -f -- {}", quote(self.path()))).await.map(drop)
    }

    /// No step of a cluster file can have this name.
    fn step(&self) -> String {
        format!("{}.once", self.name)
    }

    fn is_scripts_own(&self, survey: &MachineSnapshot) -> bool {
        survey.sentinels().any(|path| path == self.path())
    }

    fn path(&self) -> &str {
        self.sentinel.unwrap_or_default()
    }

    async fn survey(&self) -> Result<MachineSnapshot> {
        self.machine.survey_with(self.path()).await
    }

    /// Another tool's marker counts as damaged.
    fn marker(&self, survey: &MachineSnapshot) -> Result<EntryState> {
        survey.read(survey.sentinel.as_ref(), self.path())
    }

    /// Writes the marker, unless it is there with something of the script's own in it.
    async fn mark(&self, survey: &MachineSnapshot, entry: &JournalEntry) -> Result<()> {
        let is_blank = survey.sentinel.as_ref().is_none_or(String::is_empty);
        if self.sentinel.is_none() || !(is_blank || matches!(self.marker(survey)?, EntryState::Foreign)) {
            return Ok(());
        }
        let script = format!(
            "own_umask=$(umask)\nput {} 644 \"$(printf '%s\\n' {} | base64)\"",
            quote(self.path()),
            quote(&json!(entry).to_string())
        );
        self.machine.ask(&format!("write {}", self.path()), &script).await.map(drop)
    }
}
