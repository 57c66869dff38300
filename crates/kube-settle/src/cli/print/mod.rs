//! Renders the event stream: a live view on a terminal, plain lines in a log, or JSON.
//!
//! Progress goes to standard error and results to standard output. Text from files and clusters passes
//! through [`printable`] on its way to either.

mod board;
pub(super) mod changes;
mod error;
mod github;
pub(super) mod junit;
mod line;
mod live;
mod options;
pub(super) mod plan;

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Instant,
};

use console::Term;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use settle_core::{
    Error, Result,
    event::{Event, Reporter, Summary},
    text::{self, count, printable},
    verdict::State,
};

pub(super) use self::options::OutputOptions;
use self::{board::Board, live::Live, options::Conclusion};
use super::{
    args::{Cli, Format},
    environment,
};

static RESULT_IS_LOST: AtomicBool = AtomicBool::new(false);

struct Printer {
    format: Format,
    conclusion: Conclusion,
    verbose: bool,
    started: Instant,
    live: Option<Live>,
    board: Board,
    junit: Option<PathBuf>,
    is_github: bool,
    is_in_group: bool,
    has_shown_operations: bool,
}

pub(super) fn reporter(cli: &Cli) -> Reporter {
    let OutputOptions { format, junit, conclusion, is_verbose: verbose } = OutputOptions::of(cli);
    let is_terminal = Term::stderr().is_term() && !console::is_dumb();
    let is_live = is_terminal && format == Format::Text && conclusion.has_progress() && !verbose;
    let printer = Mutex::new(Printer {
        format,
        conclusion,
        verbose,
        started: Instant::now(),
        live: is_live.then(Live::default),
        board: Board::default(),
        junit,
        has_shown_operations: false,
        is_github: environment::is_github_actions(),
        is_in_group: false,
    });
    Reporter::new(move |event| printer.lock().print(event))
}

/// A reader that has gone away is no reason to stop halfway through changing a cluster.
pub(super) fn result(text: &str) {
    let mut stdout = io::stdout().lock();
    if let Err(error) = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
        && error.kind() != io::ErrorKind::BrokenPipe
        && !RESULT_IS_LOST.swap(true, Relaxed)
    {
        progress(&format!("error: cannot write to standard output: {error}\n"));
    }
}

pub(super) fn is_result_lost() -> bool {
    RESULT_IS_LOST.load(Relaxed)
}

/// Scripts pick keys out of a kubeconfig line by line, so long values stay on theirs.
pub(super) fn to_yaml(value: &Value) -> Result<String> {
    serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { prefer_block_scalars: false })
        .map_err(|error| Error::failed(format!("cannot write YAML: {error}")))
}

fn progress(text: &str) {
    let _closed = io::stderr().lock().write_all(text.as_bytes());
}

/// CI runners look for `##[` in the middle of any line.
fn json_line(json: &str) -> String {
    json.replace("##", "#\\u0023") + "\n"
}

/// Asks on the terminal whether to go ahead with `action`.
pub(super) fn ask(action: String) -> BoxFuture<'static, bool> {
    Box::pin(async move {
        let _hidden = live::hide();
        progress(&printable(&format!("This will {action}. Continue? [y/N] ")));
        let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
        matches!(
            answer.ok().flatten().and_then(io::Result::ok).unwrap_or_default().trim().to_lowercase().as_str(),
            "y" | "yes"
        )
    })
}

impl Printer {
    fn print(&mut self, event: &Event) {
        let is_end = matches!(event, Event::Error(_) | Event::Summary(_));
        if is_end && self.board.error.is_none() {
            self.end_progress();
        }
        self.board.take_in(event);
        match event {
            Event::Error(error) => {
                progress(&error::render(error));
                if self.is_github {
                    progress(&github::annotations(error));
                }
            }
            Event::Summary(_) => self.write_junit(),
            Event::Warning { message, .. } if self.is_github => progress(&github::warning(message)),
            _ if self.format == Format::Text => self.show(event),
            _ => {}
        }
        match (self.format, event) {
            (Format::Json, _) => {
                serde_json::to_string(event).iter().for_each(|line| result(&json_line(line)))
            }
            (Format::Text, Event::Summary(summary)) => self.conclude(summary),
            _ => {}
        }
    }

    fn show(&mut self, event: &Event) {
        match event {
            Event::Operation { change, .. } if self.conclusion == Conclusion::TextPlan => {
                self.has_shown_operations = true;
                result(&format!("{}\n", printable(change)));
            }
            Event::Plan { .. } if self.has_shown_operations => result("\nThen, to the objects:\n"),
            Event::Journal { step, standing, .. } => result(&format!("{}: {standing}\n", printable(step))),
            _ => {}
        }
        if let Some(live) = &mut self.live {
            return live.show(event);
        }
        let is_result = matches!(
            event,
            Event::Phase { .. } | Event::Verdict { .. } | Event::Cluster { .. } | Event::Diagnosis { .. }
        );
        let Some(line) = line::render(event, self.verbose) else { return };
        if !self.conclusion.has_progress() {
            return progress(&if is_result { String::new() } else { line + "\n" });
        }
        if self.is_github && !std::mem::replace(&mut self.is_in_group, true) {
            progress(&github::group("Settle's progress"));
        }
        progress(&format!("{:6.1}s {line}\n", self.started.elapsed().as_secs_f64()));
    }

    fn end_progress(&mut self) {
        self.live = None;
        if self.is_in_group {
            progress(github::END_GROUP);
        }
        if (self.conclusion, self.format) == (Conclusion::Status, Format::Text) {
            self.board
                .phase
                .iter()
                .flat_map(line::status)
                .for_each(|line| result(&format!("{}\n", printable(&line))));
            for (subject, verdict) in &self.board.verdicts {
                let line = line::verdict_line(
                    verdict.state,
                    &line::about(&board::name(subject.as_ref()), &verdict.reason),
                );
                result(
                    &(if console::colors_enabled() { line } else { console::strip_ansi_codes(&line).into() }
                        + "\n"),
                );
            }
        }
    }

    fn write_junit(&self) {
        let Some(path) = &self.junit else { return };
        if let Err(error) = std::fs::write(path, junit::render(&self.board, self.started.elapsed())) {
            progress(&format!("warning: cannot write {}: {error}\n", printable(&path.display().to_string())));
        }
    }

    fn conclude(&self, summary: &Summary) {
        let Summary { created, updated, unchanged, deleted, .. } = summary;
        let writes = match (created + updated, deleted) {
            (0, 0) => format!("no writes, {unchanged} unchanged"),
            (_, 0) => format!("{created} created, {updated} updated, {unchanged} unchanged"),
            _ => format!("{created} created, {updated} updated, {unchanged} unchanged, {deleted} deleted"),
        };
        let (word, mut tally) = match self.conclusion {
            _ if !summary.ok && created + updated + deleted > 0 => {
                return progress(&format!("before that: {writes}\n"));
            }
            _ if !summary.ok => return,
            Conclusion::None | Conclusion::Status | Conclusion::TextPlan => return,
            Conclusion::Waited => {
                let cluster = self.board.verdicts.get(&None).map(|verdict| verdict.reason.clone());
                ("Ready", cluster.unwrap_or_else(|| count(self.board.verdicts.len(), "object")))
            }
            Conclusion::Ready => ("Ready", writes),
            Conclusion::Provisioned => {
                ("Provisioned", format!("ran {}", count(self.board.steps_run, "step")))
            }
            Conclusion::Applied => ("Applied", format!("{writes}; did not wait")),
            Conclusion::Deleted => ("Deleted", count(*deleted, "object")),
            Conclusion::Stopped => ("Stopped", String::new()),
            Conclusion::Loaded => ("Loaded", String::new()),
            Conclusion::Down if *deleted == 0 => ("Down", String::new()),
            Conclusion::Down => ("Down", format!("{deleted} deleted")),
        };
        if let unverified @ 1.. = self.board.count(State::Unverified) {
            tally += &format!("; {unverified} unverified");
        }
        let colon = if tally.is_empty() { "" } else { ": " };
        let simulated = if summary.simulated { " (simulated nodes)" } else { "" };
        let (word, took) = (console::style(word).green().bold(), text::duration(self.started.elapsed()));
        result(&format!("{word} in {took}{colon}{tally}{simulated}\n"));
    }
}
