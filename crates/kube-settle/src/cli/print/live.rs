//! The view on a terminal: what is done scrolls by, and what is awaited stays at the bottom.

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

use super::{error, line};

const MAX_ROWS: usize = 16;

static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Keeps the view off the terminal until it is dropped.
pub(super) struct Hidden;

pub(super) fn hide() -> Hidden {
    let _not_a_terminal_any_more = SCREEN.clear();
    SCREEN.set_draw_target(ProgressDrawTarget::hidden());
    Hidden
}

impl Drop for Hidden {
    fn drop(&mut self) {
        SCREEN.set_draw_target(ProgressDrawTarget::stderr());
    }
}

#[derive(Default)]
pub(super) struct Live {
    /// Made at the first event, so that nothing is drawn over a prompt.
    status: Option<ProgressBar>,
    downloads: BTreeMap<String, ProgressBar>,
    planned: usize,
    applied: HashSet<ObjectId>,
    ready: HashSet<ObjectId>,
    /// Lines for what is awaited. The cluster has no id, and comes first.
    pending: BTreeMap<Option<ObjectId>, String>,
    /// The lines that go under those.
    causes: BTreeMap<Option<ObjectId>, Vec<String>>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .unwrap_or_else(|_| ProgressStyle::default_spinner())
        .progress_chars("=> ")
}

impl Live {
    pub(super) fn show(&mut self, event: &Event) {
        let mut line = line::render(event, false);
        match event {
            Event::Download { name, received, total, .. } => return self.download(name, *received, *total),
            Event::Planned { objects, .. } => self.planned = *objects,
            Event::Object {
                object, action: Action::Created | Action::Updated | Action::Unchanged, ..
            } => {
                self.applied.insert(object.clone());
            }
            Event::Diagnosis { object, causes, .. } => {
                line = None;
                self.causes.insert(Some(object.clone()), error::causes(object, causes));
            }
            Event::Deselected { object, .. } | Event::Object { object, action: Action::Deleted, .. } => {
                drop(self.pending.remove(&Some(object.clone())))
            }
            Event::Cluster { verdict, .. } => self.track(None, *verdict, &mut line),
            Event::Verdict { object, verdict, .. } => {
                self.ready.remove(object);
                self.ready
                    .extend((verdict.passes() && self.applied.contains(object)).then(|| object.clone()));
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
        line.into_iter().for_each(|line| status.println(line));
    }

    /// Keeps a pending line at the bottom, instead of letting it scroll.
    fn track(&mut self, subject: Option<ObjectId>, state: State, line: &mut Option<String>) {
        match line.take_if(|_| state == State::Pending) {
            Some(line) => self.pending.insert(subject, line),
            None => self.pending.remove(&subject),
        };
    }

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
        lines
            .extend((self.pending.len() > shown).then(|| format!("and {} more", self.pending.len() - shown)));
        lines.join("\n")
    }

    fn download(&mut self, name: &str, received: u64, total: u64) {
        let bar = self.downloads.entry(name.into()).or_insert_with(|| {
            let bar =
                ProgressBar::new(total).with_style(style("{msg:26} [{bar:24.cyan}] {bytes}/{total_bytes}"));
            SCREEN.add(bar.with_message(name.to_owned()))
        });
        bar.set_position(received);
        if received >= total {
            bar.finish_and_clear();
            let _not_a_terminal_any_more = SCREEN.println(format!("downloaded {name}"));
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.downloads.values().chain(&self.status).for_each(ProgressBar::finish_and_clear);
    }
}
