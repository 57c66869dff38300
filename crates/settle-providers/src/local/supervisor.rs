//! Starts and stops a local cluster's processes, and notices during a run when one of them dies.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use settle_core::{Error, Result, event::Reporter};
use settle_io::{files, process, process::Process};
use tokio::process::Child;

const POLL: Duration = Duration::from_millis(25);

/// It knows each process by the name that users see, which is also the name of its log.
pub(super) struct Supervisor {
    /// The cluster's folder, in which the processes run.
    folder: PathBuf,
    reporter: Reporter,
    /// The processes that must keep running, in the order in which they were started. When one takes others
    /// with it, the earliest is the cause.
    watched: Vec<(String, Process)>,
    /// The processes that this run started, whose exit status it can learn.
    children: BTreeMap<String, Child>,
}

impl Supervisor {
    pub(super) fn new(folder: &Path, reporter: &Reporter) -> Self {
        Self {
            folder: folder.into(),
            reporter: reporter.clone(),
            watched: Vec::new(),
            children: BTreeMap::new(),
        }
    }

    /// If the process runs now, it is a [`Self::fault`] when it stops.
    pub(super) fn watch(&mut self, name: &str, process: &Process) {
        self.forget(name);
        if process.is_alive() {
            self.watched.push((name.into(), process.clone()));
        }
    }

    pub(super) fn forget(&mut self, name: &str) {
        self.watched.retain(|(watched, _)| watched != name);
    }

    pub(super) fn forget_all(&mut self) {
        self.watched.clear();
    }

    /// Starts `command`, unless the `earlier` process of this name still runs. The program does not run until
    /// `record` has stored its process, so a run that is killed leaves nothing that the next cannot find.
    pub(super) async fn start(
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
    pub(super) async fn stop(&mut self, processes: Vec<(String, Process)>) -> Result<()> {
        for (name, _) in &processes {
            self.forget(name);
        }
        process::stop_all(&processes).await
    }

    /// The error for a watched process that has stopped, if one has.
    pub(super) fn fault(&mut self) -> Option<Error> {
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

    /// Runs `work`, unless one of the processes dies first.
    pub(super) async fn supervised<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(outcome) = tokio::time::timeout(POLL, &mut work).await {
                return outcome;
            }
            self.fault().map_or(Ok(()), Err)?;
        }
    }

    pub(super) fn log(&self, name: &str) -> PathBuf {
        self.folder.join("logs").join(format!("{}.log", name.replace(' ', "-")))
    }
}

/// Asks again and again, until the condition holds.
pub(super) async fn until<F: Future<Output = bool>>(condition: impl Fn() -> F) -> Result<()> {
    while !condition().await {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
