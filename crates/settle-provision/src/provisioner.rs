//! Takes one machine through its provisioning steps, with their waits, retries and reboots.

use std::{sync::Mutex, time::Duration};

use settle_core::{
    Class, Error, Result,
    event::{Reporter, StepState},
    text,
};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    journal::{EntryState, MachineSnapshot, NextAction},
    machine::{Machine, Reply},
    script::{exit_code, quote},
    task::{Condition, Task},
};

/// The pause between two checks on this machine. Over SSH the pause is four times as long.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The longest pause before a failed step is tried again.
const MAX_PAUSE: Duration = Duration::from_secs(15);

/// One run of provisioning on one machine. It waits for a machine that cannot be reached, until its deadline.
pub struct Provisioner<'a> {
    machine: &'a Machine,
    deadline: Instant,
    reporter: &'a Reporter,
    /// The run's random id. Journal entries record it, so that a step which runs always runs only once in a
    /// run.
    pub(crate) id: String,
    /// What the run is doing now. It goes into the error at the deadline, and keeps a wait from being
    /// reported twice.
    activity: Mutex<String>,
}

/// The result of one attempt to run or verify a step.
enum Attempt {
    Succeeded,
    Failed(Reply),
    /// Another run has worked on the step since the journal was read.
    Overtaken,
}

/// What to do after `machine.sh` has declined to start an attempt.
pub(crate) enum RefusedClaim {
    /// Another run has worked on the step, so the journal has to be read again.
    Overtaken,
    /// The step was locked, and the same attempt can be requested again.
    TryAgain,
}

impl<'a> Provisioner<'a> {
    pub fn new(machine: &'a Machine, deadline: Instant, reporter: &'a Reporter) -> Self {
        Self {
            machine,
            deadline,
            reporter,
            id: format!("{:016x}", fastrand::u64(..)),
            activity: Mutex::default(),
        }
    }

    /// Finishes `tasks` in order, and stops at the first that fails.
    pub async fn provision(&self, tasks: &[Task]) -> Result<()> {
        let mut snapshot = self.snapshot().await?;
        for task in tasks {
            if let Err(error) = self.within_deadline(self.finish(task, &mut snapshot)).await {
                self.report(&task.step.name, StepState::Failed, &error.message);
                return Err(error.about(&format!("step {}", task.step.name)));
            }
        }
        Ok(())
    }

    /// Takes a snapshot of the machine, waiting until it can be reached.
    pub async fn snapshot(&self) -> Result<MachineSnapshot> {
        self.within_deadline(self.retry_while_unreachable("", || self.machine.snapshot())).await
    }

    /// Does what [`Machine::ask`] does, waiting until the machine can be reached.
    pub async fn ask(&self, doing: &str, script: &str) -> Result<String> {
        self.within_deadline(self.retry_while_unreachable("", || self.machine.ask(doing, script))).await
    }

    /// Runs `work`, and fails at the deadline with an error that says what was going on.
    pub(crate) async fn within_deadline<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        timeout_at(self.deadline, work).await.unwrap_or_else(|_| {
            Err(Error::new(Class::NotReady, format!("at the deadline, {}", self.set_activity(String::new())))
                .hint("run it again; a step that has started goes on, and is waited for"))
        })
    }

    /// Records what the run is doing now, and returns what it was doing before.
    fn set_activity(&self, activity: String) -> String {
        self.activity.lock().map(|mut current| std::mem::replace(&mut *current, activity)).unwrap_or_default()
    }

    /// Emits an event about the state of a step.
    pub(crate) fn report(&self, step: &str, state: StepState, reason: &str) {
        self.reporter.step(&self.machine.name, step, state, reason);
    }

    /// Sleeps for one polling interval, and reports `reason` unless it was the last one reported.
    async fn wait(&self, step: &str, reason: String) {
        if self.set_activity(reason.clone()) != reason {
            self.report(step, StepState::Waiting, &reason);
        }
        sleep(if self.machine.is_here() { POLL_INTERVAL } else { POLL_INTERVAL * 4 }).await;
    }

    /// Repeats `request` for as long as it fails because the machine cannot be reached, so the caller must set a
    /// deadline. `step` only labels the reports.
    async fn retry_while_unreachable<T, F: Future<Output = Result<T>>>(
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

    /// Warns the user if the journal entry of `step` is damaged or from another machine.
    pub(crate) fn warn_of(&self, step: &str, state: &EntryState) {
        let why = match state {
            EntryState::Damaged => "is damaged",
            EntryState::Foreign => "was written on another machine, or before this one was reimaged",
            _ => return,
        };
        let host = if self.machine.is_here() { String::new() } else { format!("{}: ", self.machine.name) };
        self.reporter.warn(format!("{host}the journal entry of {step} {why}, and does not count"));
    }

    /// Does whatever `task` still needs, until it is finished or has failed. `snapshot` is refreshed after
    /// every action that leaves the step unfinished.
    async fn finish(&self, task: &Task, snapshot: &mut MachineSnapshot) -> Result<()> {
        let name = &task.step.name;
        let started = Instant::now();
        let mut pause = POLL_INTERVAL * 2;
        self.warn_of(name, &snapshot.entry_state(name)?);
        let mut has_started = false;
        loop {
            match snapshot.next_action(task, &self.id)? {
                NextAction::Nothing { .. } if has_started => {
                    self.report(name, StepState::Done, &text::duration(started.elapsed()));
                    return Ok(());
                }
                NextAction::Nothing { has_changed } => {
                    let note = if has_changed {
                        "it has run, and does not run again though its inputs have changed"
                    } else {
                        ""
                    };
                    self.report(name, StepState::Skipped, note);
                    return Ok(());
                }
                NextAction::Reboot => self.reboot(name, &snapshot.boot).await?,
                NextAction::Verify => {
                    has_started = true;
                    if let Attempt::Failed(_) =
                        self.attempt(task, snapshot, false, &task.verify_call()).await?
                    {
                        self.machine.forget(name).await?;
                        return Err(Error::failed("its check still fails after the reboot"));
                    }
                }
                NextAction::Run => match self.run(task, snapshot, &mut has_started).await? {
                    Attempt::Succeeded if !has_started => {
                        self.report(name, StepState::Skipped, "its check holds");
                        return Ok(());
                    }
                    Attempt::Succeeded if !task.step.reboot => {
                        self.report(name, StepState::Done, &text::duration(started.elapsed()));
                        return Ok(());
                    }
                    Attempt::Failed(reply) => {
                        let error = self.explain(task, &reply);
                        let left = self.time_left_to_retry(task, started);
                        let Some(left) = left.filter(|left| *left > POLL_INTERVAL * 4) else {
                            return Err(error);
                        };
                        self.wait(name, format!("{}; trying again", error.message)).await;
                        sleep(pause.min(left - POLL_INTERVAL * 4)).await;
                        pause = MAX_PAUSE.min(pause * 2);
                    }
                    Attempt::Succeeded | Attempt::Overtaken => {}
                },
            }
            *snapshot = self.retry_while_unreachable(name, || self.machine.snapshot()).await?;
        }
    }

    /// Returns how much longer a step that began at `started` may be retried, or `None` if it is not to be
    /// retried.
    fn time_left_to_retry(&self, task: &Task, started: Instant) -> Option<Duration> {
        let end = match task.step.retry.as_ref()?.limit {
            Some(limit) => self.deadline.min(started + limit),
            None => self.deadline,
        };
        Some(end.saturating_duration_since(Instant::now()))
    }

    /// Runs a step once its `waitFor` conditions hold, unless its check shows that it is not needed.
    /// `has_started` is set if the step's own script is run.
    async fn run(&self, task: &Task, snapshot: &MachineSnapshot, has_started: &mut bool) -> Result<Attempt> {
        let name = &task.step.name;
        let started = Instant::now();
        // After a failed attempt the check is not trusted, since half of the work may be enough to pass it.
        if task.step.check.is_some() && !task.is_forced && snapshot.attempt(name).is_none() {
            match self.attempt(task, snapshot, false, &task.verify_call()).await? {
                Attempt::Failed(_) => {}
                settled => return Ok(settled),
            }
        }
        let limit = task.step.wait_for.as_ref().and_then(|wait| wait.limit);
        for Condition { description: what, script } in task.conditions() {
            let script = task.definitions() + &script;
            while self.retry_while_unreachable(name, || self.machine.call(&script)).await?.code != Some(0) {
                if let Some(limit) = limit
                    && started.elapsed() > limit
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
        self.report(name, StepState::Running, "");
        self.attempt(task, snapshot, task.step.reboot, &task.run_call()).await
    }

    /// Claims the step on the machine and makes `call`, which records the step if it succeeds. It waits while
    /// another process works on the step.
    async fn attempt(
        &self,
        task: &Task,
        snapshot: &MachineSnapshot,
        awaits_reboot: bool,
        call: &str,
    ) -> Result<Attempt> {
        let name = &task.step.name;
        let mut entry = snapshot.new_entry(&task.digest(), &self.id);
        entry.awaits_reboot = awaits_reboot;
        entry.note = task.note.clone();
        let claim = snapshot.claim_variables(name, &entry, &snapshot.new_attempt());
        let script = format!("{}{claim}\n{call}", task.definitions());
        self.set_activity("it is still running".into());
        loop {
            let reply = self.retry_while_unreachable(name, || self.machine.call(&script)).await?;
            match reply.code {
                Some(0) => return Ok(Attempt::Succeeded),
                Some(exit_code::FAILED) => return Ok(Attempt::Failed(reply)),
                code => match self.handle_refused_claim(name, code, &reply.stderr).await? {
                    RefusedClaim::Overtaken => return Ok(Attempt::Overtaken),
                    RefusedClaim::TryAgain => {}
                },
            }
        }
    }

    /// Interprets the exit code of an attempt that was not started. It pauses if the step is locked, and
    /// fails if the attempt can never start.
    pub(crate) async fn handle_refused_claim(
        &self,
        step: &str,
        code: Option<i32>,
        stderr: &str,
    ) -> Result<RefusedClaim> {
        let home = format!("{}/steps/{step}", self.machine.state_dir);
        match code {
            Some(exit_code::STALE) => return Ok(RefusedClaim::Overtaken),
            Some(exit_code::BUSY) => {
                self.wait(step, "waiting for another run, or an earlier one, to finish it".into()).await
            }
            Some(exit_code::ORPHANED) => {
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
        Ok(RefusedClaim::TryAgain)
    }

    /// Builds the error for a failed attempt. The script prints a word or an exit code for the outcome,
    /// followed by the end of the step's log.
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

    /// Reboots the machine if it is still in the boot with the id `boot`, and waits until it is back. If it
    /// is the machine that Settle runs on, the run ends with an error that says so.
    async fn reboot(&self, step: &str, boot: &str) -> Result<()> {
        self.report(step, StepState::Waiting, "rebooting");
        match self.machine.ask("reboot", &format!("reboot_from {}", quote(boot))).await {
            Err(error) if error.class != Class::NotReady => return Err(error),
            _ if self.machine.is_here() => {
                return Err(Error::new(Class::NotReady, "this machine is rebooting")
                    .hint("run the same command once it is back"));
            }
            _ => {}
        }
        // While the machine reboots, any kind of error is to be expected.
        while !self.machine.snapshot().await.is_ok_and(|snapshot| snapshot.boot != boot) {
            self.wait(step, "waiting for it to boot".into()).await;
        }
        Ok(())
    }
}
