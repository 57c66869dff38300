//! Takes one machine through its steps.

use std::{sync::Mutex, time::Duration};

use serde_json::json;
use settle_core::{
    Class, Error, Result,
    event::{Reporter, StepState},
    text,
};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    EntryState, Machine, MachineSnapshot, Task,
    journal::Need,
    machine::{Reply, quote},
};

// The exit codes of `machine.sh`.
const FAILED: i32 = 100;
const BUSY: i32 = 101;
const STALE: i32 = 102;
const ORPHANED: i32 = 104;

const POLL: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(15);

pub struct Provisioner<'a> {
    machine: &'a Machine,
    deadline: Instant,
    reporter: &'a Reporter,
    pub(crate) id: String,
    /// What it is doing, for the error at the deadline. A wait is announced only when it begins.
    doing: Mutex<String>,
}

enum Attempt {
    Succeeded,
    Failed(Reply),
    /// Another run has worked on the step since the journal was read.
    Overtaken,
}

impl<'a> Provisioner<'a> {
    pub fn new(machine: &'a Machine, deadline: Instant, reporter: &'a Reporter) -> Self {
        Self {
            machine,
            deadline,
            reporter,
            id: format!("{:016x}", fastrand::u64(..)),
            doing: Mutex::default(),
        }
    }

    /// Finishes `tasks` in order, and stops at the first that fails.
    pub async fn provision(&self, tasks: &[Task]) -> Result<()> {
        let mut survey = self.survey().await?;
        for task in tasks {
            let finished = self.bound(self.finish(task, &mut survey)).await;
            finished
                .inspect_err(|error| self.say(&task.step.name, StepState::Failed, &error.message))
                .map_err(|error| error.about(&format!("step {}", task.step.name)))?;
        }
        Ok(())
    }

    /// The machine's survey, once it can be reached.
    pub async fn survey(&self) -> Result<MachineSnapshot> {
        self.bound(self.outlast("", || self.machine.survey())).await
    }

    /// As [`Machine::ask`], once it can be reached.
    pub async fn ask(&self, doing: &str, script: &str) -> Result<String> {
        self.bound(self.outlast("", || self.machine.ask(doing, script))).await
    }

    pub(crate) async fn bound<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        timeout_at(self.deadline, work).await.unwrap_or_else(|_| {
            Err(Error::new(Class::NotReady, format!("at the deadline, {}", self.swap(String::new())))
                .hint("run it again; a step that has started goes on, and is waited for"))
        })
    }

    fn swap(&self, doing: String) -> String {
        self.doing.lock().map(|mut known| std::mem::replace(&mut *known, doing)).unwrap_or_default()
    }

    pub(crate) fn say(&self, step: &str, state: StepState, reason: &str) {
        self.reporter.step(&self.machine.name, step, state, reason);
    }

    async fn wait(&self, step: &str, reason: String) {
        if self.swap(reason.clone()) != reason {
            self.say(step, StepState::Waiting, &reason);
        }
        sleep(if self.machine.is_here() { POLL } else { POLL * 4 }).await;
    }

    async fn outlast<T, F: Future<Output = Result<T>>>(
        &self,
        step: &str,
        request: impl Fn() -> F,
    ) -> Result<T> {
        loop {
            match request().await {
                Err(error) if error.class == Class::NotReady => self.wait(step, error.message).await,
                answer => return answer,
            }
        }
    }

    pub(crate) fn warn_of(&self, step: &str, standing: &EntryState) {
        let why = match standing {
            EntryState::Damaged => "is damaged",
            EntryState::Foreign => "was written on another machine, or before this one was reimaged",
            _ => return,
        };
        let host = if self.machine.is_here() { String::new() } else { format!("{}: ", self.machine.name) };
        self.reporter.warn(format!("{host}the journal entry of {step} {why}, and does not count"));
    }

    async fn finish(&self, task: &Task, survey: &mut MachineSnapshot) -> Result<()> {
        let (name, started, mut pause) = (&task.step.name, Instant::now(), POLL * 2);
        self.warn_of(name, &survey.standing(name)?);
        let mut has_started = false;
        loop {
            match survey.need(task, &self.id)? {
                Need::Nothing { .. } if has_started => {
                    self.say(name, StepState::Done, &text::duration(started.elapsed()));
                    return Ok(());
                }
                Need::Nothing { has_changed } => {
                    let note = if has_changed {
                        "it has run, and does not run again though its inputs have changed"
                    } else {
                        ""
                    };
                    self.say(name, StepState::Skipped, note);
                    return Ok(());
                }
                Need::Reboot => self.reboot(name, &survey.boot).await?,
                Need::Verify => {
                    has_started = true;
                    if let Attempt::Failed(_) = self.attempt(task, survey, false, &task.verify()).await? {
                        self.machine.forget(name).await?;
                        return Err(Error::failed("its check still fails after the reboot"));
                    }
                }
                Need::Run => match self.run(task, survey, &mut has_started).await? {
                    Attempt::Succeeded if !has_started => {
                        self.say(name, StepState::Skipped, "its check holds");
                        return Ok(());
                    }
                    Attempt::Succeeded if !task.step.reboot => {
                        self.say(name, StepState::Done, &text::duration(started.elapsed()));
                        return Ok(());
                    }
                    Attempt::Failed(reply) => {
                        let error = self.explain(task, &reply);
                        let ends = |limit: Option<Duration>| {
                            limit.map_or(self.deadline, |limit| self.deadline.min(started + limit))
                        };
                        let left = task
                            .step
                            .retry
                            .as_ref()
                            .map(|retry| ends(retry.limit).saturating_duration_since(Instant::now()));
                        let Some(left) = left.filter(|left| *left > POLL * 4) else { return Err(error) };
                        self.wait(name, format!("{}; trying again", error.message)).await;
                        sleep(pause.min(left - POLL * 4)).await;
                        pause = MAX_PAUSE.min(pause * 2);
                    }
                    Attempt::Succeeded | Attempt::Overtaken => {}
                },
            }
            *survey = self.outlast(name, || self.machine.survey()).await?;
        }
    }

    async fn run(&self, task: &Task, survey: &MachineSnapshot, has_started: &mut bool) -> Result<Attempt> {
        let (name, started) = (&task.step.name, Instant::now());
        // Half of a failed attempt may be enough for the check.
        if task.step.check.is_some() && !task.is_forced && survey.attempt(name).is_none() {
            match self.attempt(task, survey, false, &task.verify()).await? {
                Attempt::Failed(_) => {}
                settled => return Ok(settled),
            }
        }
        for (what, script) in task.conditions() {
            let script = task.definitions() + &script;
            while self.outlast(name, || self.machine.call(&script)).await?.code != Some(0) {
                if let Some(limit) = task
                    .step
                    .wait_for
                    .as_ref()
                    .and_then(|wait| wait.limit)
                    .filter(|limit| started.elapsed() > *limit)
                {
                    return Err(Error::new(
                        Class::NotReady,
                        format!("waited {} for {what}", text::duration(limit)),
                    ));
                }
                self.wait(name, format!("waiting for {what}")).await;
            }
        }
        *has_started = true;
        self.say(name, StepState::Running, "");
        self.attempt(task, survey, task.step.reboot, &task.run()).await
    }

    async fn attempt(
        &self,
        task: &Task,
        survey: &MachineSnapshot,
        awaits_reboot: bool,
        call: &str,
    ) -> Result<Attempt> {
        let (name, mut entry) = (&task.step.name, survey.entry(&task.digest(), &self.id));
        (entry.awaits_reboot, entry.note) = (awaits_reboot, task.note.clone());
        let script = format!(
            "{}{}\n{call}",
            task.definitions(),
            claim(survey, name, &json!(entry).to_string(), &survey.new_attempt())
        );
        self.swap("it is still running".into());
        loop {
            let reply = self.outlast(name, || self.machine.call(&script)).await?;
            match reply.code {
                Some(0) => return Ok(Attempt::Succeeded),
                Some(FAILED) => return Ok(Attempt::Failed(reply)),
                code if self.is_overtaken(name, code, &reply.stderr).await? => return Ok(Attempt::Overtaken),
                _ => {}
            }
        }
    }

    /// For an attempt that was not begun. If it was not overtaken either, it is to be asked for again.
    pub(crate) async fn is_overtaken(&self, step: &str, code: Option<i32>, stderr: &str) -> Result<bool> {
        let home = format!("{}/steps/{step}", self.machine.state_dir);
        match code {
            Some(STALE) => return Ok(true),
            Some(BUSY) => {
                self.wait(step, "waiting for another run, or an earlier one, to finish it".into()).await
            }
            Some(ORPHANED) => {
                self.wait(
                    step,
                    format!(
                        "waiting for the processes that an earlier attempt left, which hold {home}/running"
                    ),
                )
                .await
            }
            None => return Err(Error::failed("the shell that ran it was killed")),
            _ => {
                return Err(Error::failed(format!(
                    "it was not started, since it could not be recorded in {home}"
                ))
                .details(stderr.lines().map(|line| format!("| {line}"))));
            }
        }
        Ok(false)
    }

    fn explain(&self, task: &Task, reply: &Reply) -> Error {
        let mut lines = reply.stdout.lines();
        let message = match lines.next().unwrap_or_default() {
            "late" => format!("it was ended after {}", text::duration(task.step.timeout.unwrap_or_default())),
            "unmet" => "it ran, and its check still fails".into(),
            "unwritten" => "its script or its files could not be written".into(),
            "unrecorded" => "it succeeded, but that could not be recorded".into(),
            code if code.parse::<u8>().is_ok() => format!("it exited with code {code}"),
            _ => "it was killed".into(),
        };
        let lines = lines.map(|line| format!("| {}", line.chars().take(300).collect::<String>()));
        Error::failed(message)
            .details(lines)
            .hint(format!("its log is {}/steps/{}/run.log", self.machine.state_dir, task.step.name))
    }

    async fn reboot(&self, step: &str, boot: &str) -> Result<()> {
        self.say(step, StepState::Waiting, "rebooting");
        match self.machine.ask("reboot", &format!("reboot_from {}", quote(boot))).await {
            Err(error) if error.class != Class::NotReady => return Err(error),
            _ if self.machine.is_here() => {
                return Err(Error::new(Class::NotReady, "this machine is rebooting")
                    .hint("run the same command once it is back"));
            }
            _ => {}
        }
        // Until it is back, it may refuse us in any way.
        while !self.machine.survey().await.is_ok_and(|survey| survey.boot != boot) {
            self.wait(step, "waiting for it to boot".into()).await;
        }
        Ok(())
    }
}

/// The variables with which `machine.sh` claims a step.
pub(crate) fn claim(survey: &MachineSnapshot, step: &str, entry: &str, attempt: &str) -> String {
    format!(
        "step={} expected={} entry={} attempt={attempt}",
        quote(step),
        quote(survey.encoded(step)),
        quote(entry)
    )
}
