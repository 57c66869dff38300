//! Starts and stops the processes of a local cluster, and notices during a run when one of them dies.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use settle_core::{Error, Result, event::Reporter};
use settle_io::{files, process, process::Process};
use tokio::process::Child;

/// How often the processes, or a condition that is awaited, are checked.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Keeps track of a cluster's processes for the length of one run. It knows each by the name that users see,
/// from which the name of its log follows.
pub(crate) struct Supervisor {
    /// The cluster's folder, in which the processes run.
    folder: PathBuf,
    reporter: Reporter,
    /// The processes that must keep running, in the order in which they were started. If one takes others
    /// down with it, the earliest is reported as the cause.
    watched: Vec<(String, Process)>,
    /// The processes that this run started, whose exit status it can learn.
    children: BTreeMap<String, Child>,
}

impl Supervisor {
    pub(crate) fn new(folder: &Path, reporter: &Reporter) -> Self {
        Self {
            folder: folder.into(),
            reporter: reporter.clone(),
            watched: Vec::new(),
            children: BTreeMap::new(),
        }
    }

    /// Makes it a [`Self::fault`] if this process stops. A process that has already stopped is not watched.
    pub(crate) fn watch(&mut self, name: &str, process: &Process) {
        self.forget(name);
        if process.is_alive() {
            self.watched.push((name.into(), process.clone()));
        }
    }

    /// Stops watching a process, so that it may end without a fault.
    pub(crate) fn forget(&mut self, name: &str) {
        self.watched.retain(|(watched, _)| watched != name);
    }

    pub(crate) fn forget_all(&mut self) {
        self.watched.clear();
    }

    /// Starts `command` and watches it, unless the `earlier` process of this name still runs. `variables`
    /// names the environment variables to pass on.
    ///
    /// The program does not run until `record` has stored its process. So a run that is killed leaves no
    /// process that the next run cannot find.
    pub(crate) async fn start(
        &mut self,
        name: &str,
        earlier: Option<Process>,
        command: &[OsString],
        variables: &[&str],
        record: impl FnOnce(Process) -> Result<()>,
    ) -> Result<()> {
        match earlier {
            Some(process) if process.is_alive() => {
                self.watch(name, &process);
                return Ok(());
            }
            Some(_) => self.reporter.note(format!("{name} had stopped; starting it again")),
            None => self.reporter.note(format!("starting {name}")),
        }
        files::create_private_dir(&self.folder.join("logs"))?;
        let held = process::spawn_held(command, &self.folder, &self.log(name), variables)?;
        record(held.process.clone())?;
        self.watch(name, &held.process);
        self.children.insert(name.into(), held.release().await);
        Ok(())
    }

    /// Kills the processes, the last one first, and returns when all have gone.
    pub(crate) async fn stop(&mut self, processes: Vec<(String, Process)>) -> Result<()> {
        for (name, _) in &processes {
            self.forget(name);
        }
        process::stop_all(&processes).await
    }

    /// Returns an error that quotes the end of its log if a watched process has stopped.
    pub(crate) fn fault(&mut self) -> Option<Error> {
        let (name, _) = self.watched.iter().find(|(_, process)| !process.is_alive())?;
        let status = self.children.get_mut(name).and_then(|child| child.try_wait().ok()?);
        let how = status.map(|status| format!(" ({status})")).unwrap_or_default();
        let log = self.log(name);
        Some(
            Error::failed(format!("{name} stopped{how}"))
                .details(process::log_tail(&log).into_iter().map(|line| format!("| {line}")))
                .hint(format!("its log is {}; `settle up` starts it again", log.display())),
        )
    }

    /// Runs `work`, but gives up with the [`Self::fault`] as soon as a watched process dies.
    pub(crate) async fn unless_one_dies<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(outcome) = tokio::time::timeout(POLL_INTERVAL, &mut work).await {
                return outcome;
            }
            if let Some(fault) = self.fault() {
                return Err(fault);
            }
        }
    }

    /// Returns the path of the log of the process with this name.
    pub(crate) fn log(&self, name: &str) -> PathBuf {
        self.folder.join("logs").join(format!("{}.log", name.replace(' ', "-")))
    }
}

/// Checks `condition` repeatedly until it is true. It never fails, and returns a `Result` only to fit
/// [`Supervisor::unless_one_dies`].
pub(crate) async fn poll_until<F: Future<Output = bool>>(condition: impl Fn() -> F) -> Result<()> {
    while !condition().await {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
