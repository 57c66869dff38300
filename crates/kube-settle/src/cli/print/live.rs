//! Shows progress on a terminal. What is done scrolls by, and what the run is waiting for stays at the bottom.

use std::{
    collections::{BTreeMap, HashSet},
    sync::LazyLock,
    time::Duration,
};

use console::{Term, truncate_str};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use settle_core::{
    ObjectId,
    event::{Action, Event},
    verdict::State,
};

use super::{error, queue, run_state::Subject, streams};

/// How many rows at the bottom of the terminal may show what is pending.
const MAX_ROWS: usize = 16;

static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A guard that keeps the view off the terminal until it is dropped.
pub(super) struct Hidden;

pub(super) fn hide() -> Hidden {
    let _ = SCREEN.clear();
    SCREEN.set_draw_target(ProgressDrawTarget::hidden());
    Hidden
}

impl Drop for Hidden {
    fn drop(&mut self) {
        SCREEN.set_draw_target(ProgressDrawTarget::stderr());
    }
}

/// Has `text` written to standard output while a run is going on, without the view being drawn over it.
pub(in crate::cli) fn result_amid_progress(text: String) {
    queue::push(move || SCREEN.suspend(|| streams::result(&text)));
}

#[derive(Default)]
pub(super) struct LiveView {
    /// The spinner with the rows under it. It is made at the first event, so that nothing is drawn over a prompt.
    status: Option<ProgressBar>,
    downloads: BTreeMap<String, ProgressBar>,
    /// How many objects the run is to apply.
    planned: usize,
    applied: HashSet<ObjectId>,
    ready: HashSet<ObjectId>,
    /// The line for each subject that is pending.
    pending: BTreeMap<Subject, String>,
    /// The lines that say why a subject is pending, which go under its own.
    causes: BTreeMap<Subject, Vec<String>>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .unwrap_or_else(|_| ProgressStyle::default_spinner())
        .progress_chars("=> ")
}

impl LiveView {
    /// Takes in an event, and the `line` that stands for it if it is worth one.
    pub(super) fn show(&mut self, event: &Event, mut line: Option<String>) {
        match event {
            Event::Download { name, received, total, .. } => {
                self.show_download(name, *received, *total);
                return;
            }
            Event::Rollback { .. } => {
                self.applied.clear();
                self.ready.clear();
                self.pending.clear();
                self.causes.clear();
            }
            Event::Planned { objects, .. } => self.planned = *objects,
            Event::Object {
                object, action: Action::Created | Action::Updated | Action::Unchanged, ..
            } => {
                self.applied.insert(object.clone());
            }
            Event::Diagnosis { object, causes, .. } => {
                line = None;
                self.causes.insert(Some(object.clone()), error::cause_lines(object, causes));
            }
            Event::Deselected { object, .. } | Event::Object { object, action: Action::Deleted, .. } => {
                self.pending.remove(&Some(object.clone()));
            }
            Event::Cluster { verdict, .. } => self.track(None, *verdict, &mut line),
            Event::Verdict { object, verdict, .. } => {
                if verdict.passes() && self.applied.contains(object) {
                    self.ready.insert(object.clone());
                } else {
                    self.ready.remove(object);
                }
                self.track(Some(object.clone()), *verdict, &mut line);
            }
            _ => {}
        }
        let message = self.message();
        let status = self.status.get_or_insert_with(|| {
            let bar =
                SCREEN.add(ProgressBar::new_spinner().with_style(style("{spinner:.cyan} {elapsed} {msg}")));
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        });
        status.set_message(message);
        if let Some(line) = line {
            status.println(line);
        }
    }

    /// If the subject is pending, this takes its `line` and keeps it at the bottom. Otherwise the line is left to scroll by.
    fn track(&mut self, subject: Subject, state: State, line: &mut Option<String>) {
        match line.take_if(|_| state == State::Pending) {
            Some(line) => self.pending.insert(subject, line),
            None => self.pending.remove(&subject),
        };
    }

    /// Returns the counts, and under them as many of the pending subjects as fit on the terminal.
    fn message(&self) -> String {
        let (height, width) = Term::stderr().size();
        let rows = MAX_ROWS.min(usize::from(height).saturating_sub(4));
        let mut lines = vec![match self.planned {
            0 => String::new(),
            total => {
                format!(
                    "applied {}/{total}, ready {}/{total}",
                    self.applied.len().min(total),
                    self.ready.len()
                )
            }
        }];
        let mut shown = 0;
        for (subject, line) in &self.pending {
            if lines.len() > rows {
                break;
            }
            let block = [line]
                .into_iter()
                .chain(self.causes.get(subject).into_iter().flatten())
                .take(rows + 1 - lines.len());
            lines.extend(block.map(|line| truncate_str(line, width.into(), "…").into_owned()));
            shown += 1;
        }
        if self.pending.len() > shown {
            lines.push(format!("and {} more", self.pending.len() - shown));
        }
        lines.join("\n")
    }

    fn show_download(&mut self, name: &str, received: u64, total: u64) {
        let bar = self.downloads.entry(name.into()).or_insert_with(|| {
            let bar =
                ProgressBar::new(total).with_style(style("{msg:26} [{bar:24.cyan}] {bytes}/{total_bytes}"));
            SCREEN.add(bar.with_message(name.to_owned()))
        });
        bar.set_position(received);
        if received >= total {
            bar.finish_and_clear();
            let _ = SCREEN.println(format!("downloaded {name}"));
        }
    }
}

impl Drop for LiveView {
    fn drop(&mut self) {
        self.downloads.values().chain(&self.status).for_each(ProgressBar::finish_and_clear);
    }
}
