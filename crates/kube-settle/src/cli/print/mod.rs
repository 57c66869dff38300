//! Renders the event stream: a live view on a terminal, plain lines in a log, or JSON.
//!
//! Progress goes to standard error and results to standard output. Text from files and clusters passes
//! through [`printable`] on its way to either.

mod error;
mod line;
mod live;
pub(super) mod plan;

use std::{
    io::{self, Write},
    time::Instant,
};

use console::Term;
use parking_lot::Mutex;
use settle_core::{
    event::{Event, Reporter, Summary},
    text::{self, printable},
};

use self::live::Live;
use super::args::Format;

/// What success is called.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Conclusion {
    Ready,
    Applied,
    Down,
    /// The command prints a result of its own.
    None,
}

struct Printer {
    format: Format,
    conclusion: Conclusion,
    verbose: bool,
    started: Instant,
    live: Option<Live>,
    unverified: std::collections::HashSet<settle_core::ObjectId>,
}

pub(super) fn reporter(format: Format, conclusion: Conclusion, verbose: bool) -> Reporter {
    let is_terminal = Term::stderr().is_term() && !console::is_dumb();
    let is_live = is_terminal && format == Format::Text && conclusion != Conclusion::None && !verbose;
    let live = is_live.then(Live::default);
    let printer = Mutex::new(Printer {
        format,
        conclusion,
        verbose,
        started: Instant::now(),
        live,
        unverified: [].into(),
    });
    Reporter::new(move |event| printer.lock().print(event))
}

/// A reader that has gone away is no reason to stop halfway through changing a cluster.
pub(super) fn result(text: &str) {
    let _closed = io::stdout().lock().write_all(text.as_bytes());
}

fn progress(text: &str) {
    let _closed = io::stderr().lock().write_all(text.as_bytes());
}

pub(super) fn prompt(question: &str) {
    progress(&printable(question));
}

impl Printer {
    fn print(&mut self, event: &Event) {
        if matches!(event, Event::Error(_) | Event::Summary(_)) {
            self.live = None;
        }
        if let Event::Error(error) = event {
            progress(&error::render(error));
        }
        if self.format == Format::Json {
            return serde_json::to_string(event).into_iter().for_each(|line| result(&(line + "\n")));
        }
        if let Event::Verdict { object, verdict, .. } = event {
            self.unverified.remove(object);
            self.unverified.extend((*verdict == crate::State::Unverified).then(|| object.clone()));
        }
        match (event, &mut self.live) {
            (Event::Summary(summary), _) => self.conclude(summary),
            (_, Some(live)) => live.show(event),
            (_, None) => {
                let Some(line) = line::render(event, self.verbose) else { return };
                match self.conclusion {
                    Conclusion::None => progress(&format!("{line}\n")),
                    _ => progress(&format!("{:6.1}s {line}\n", self.started.elapsed().as_secs_f64())),
                }
            }
        }
    }

    fn conclude(&self, summary: &Summary) {
        let Summary { created, updated, unchanged, deleted, .. } = summary;
        let writes = match created + updated {
            0 => format!("no writes, {unchanged} unchanged"),
            _ => format!("{created} created, {updated} updated, {unchanged} unchanged"),
        };
        let (word, mut tally) = match self.conclusion {
            _ if !summary.ok && created + updated > 0 => {
                return progress(&format!("before that: {writes}\n"));
            }
            _ if !summary.ok => return,
            Conclusion::None => return,
            Conclusion::Ready => ("Ready", writes),
            Conclusion::Applied => ("Applied", format!("{writes}; did not wait")),
            Conclusion::Down if *deleted == 0 => ("Down", String::new()),
            Conclusion::Down => ("Down", format!("{deleted} deleted")),
        };
        if !self.unverified.is_empty() {
            tally += &format!("; {} unverified", self.unverified.len());
        }
        let colon = if tally.is_empty() { "" } else { ": " };
        let simulated = if summary.simulated { " (simulated nodes)" } else { "" };
        let (word, took) = (console::style(word).green().bold(), text::duration(self.started.elapsed()));
        result(&format!("{word} in {took}{colon}{tally}{simulated}\n"));
    }
}
