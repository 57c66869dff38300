//! Decides for each event where it goes, and in which form.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use console::Term;
use parking_lot::Mutex;
use settle_core::{
    event::{Event, Reporter, Summary},
    text::printable,
};

use super::{
    error, github, junit, line,
    live::LiveView,
    options::{Conclusion, OutputOptions},
    queue,
    routine::{Routine, Treatment},
    run_state::{RunState, subject_name},
    streams::{progress, result},
    summary,
};
use crate::cli::{
    args::{Cli, Format},
    environment,
};

struct Printer {
    options: OutputOptions,
    /// How far into the run the event that is being printed was reported.
    elapsed: Duration,
    /// The view at the bottom of the terminal, if progress is shown that way and the run has not ended.
    live: Option<LiveView>,
    state: RunState,
    /// This is set if routine events are left out of the text.
    routine: Option<Routine>,
    is_github: bool,
    /// A collapsible group has been opened in GitHub's log.
    is_in_group: bool,
    /// A plan has printed changes to the cluster itself, so its changes to objects need a heading.
    has_shown_operations: bool,
}

/// Returns the reporter that prints a run's events as the command line asks.
pub(in crate::cli) fn reporter(cli: &Cli) -> Reporter {
    let options = OutputOptions::of(cli);
    let is_terminal = Term::stderr().is_term() && !console::is_dumb();
    let is_live = is_terminal
        && options.format == Format::Text
        && options.conclusion.has_progress()
        && !options.is_verbose;
    let printer = Arc::new(Mutex::new(Printer {
        routine: (options.conclusion.applies_objects() && !options.is_verbose).then(Routine::default),
        options,
        elapsed: Duration::ZERO,
        live: is_live.then(LiveView::default),
        state: RunState::default(),
        is_github: environment::is_github_actions(),
        is_in_group: false,
        has_shown_operations: false,
    }));
    let started = Instant::now();
    Reporter::new(move |event| {
        let (printer, event, elapsed) = (printer.clone(), event.clone(), started.elapsed());
        queue::push(move || printer.lock().print(&event, elapsed));
    })
}

impl Printer {
    fn print(&mut self, event: &Event, elapsed: Duration) {
        self.elapsed = elapsed;
        // A run ends with a summary, and one that has failed sends its error just before that.
        if matches!(event, Event::Error(_) | Event::Summary(_)) && self.state.error.is_none() {
            self.end_progress();
        }
        self.state.record(event);
        match event {
            Event::Error(error) => {
                progress(&error::render(error));
                if self.is_github {
                    progress(&github::annotations(error));
                }
            }
            Event::Summary(summary) => {
                self.write_junit();
                if self.options.format == Format::Text {
                    self.print_summary(summary);
                }
            }
            Event::Warning { message, .. } if self.is_github => progress(&github::warning(message)),
            _ if self.options.format == Format::Text => {
                self.print_result(event);
                self.print_progress(event);
            }
            _ => {}
        }
        if self.options.format == Format::Json
            && let Ok(json) = serde_json::to_string(event)
        {
            // CI runners take `##[` for a command, even in the middle of a line.
            result(&(json.replace("##", "#\\u0023") + "\n"));
        }
    }

    /// Prints an event that is part of a command's result, and ignores any other.
    fn print_result(&mut self, event: &Event) {
        match event {
            Event::Operation { change, .. } if self.options.conclusion == Conclusion::TextPlan => {
                self.has_shown_operations = true;
                result(&format!("{}\n", printable(change)));
            }
            Event::Plan { .. } if self.has_shown_operations => result("\nThen, to the objects:\n"),
            Event::Journal { step, standing, .. } => result(&format!("{}: {standing}\n", printable(step))),
            _ => {}
        }
    }

    fn print_progress(&mut self, event: &Event) {
        let line = match self.routine.as_mut().map_or(Treatment::Show, |routine| routine.classify(event)) {
            Treatment::Show => line::render(event, self.options.is_verbose),
            Treatment::SayThatMoreAreHidden => {
                Some("more objects have needed no waiting; -v shows them".into())
            }
            Treatment::Hide => None,
        };
        if let Some(live) = &mut self.live {
            live.show(event, line);
            return;
        }
        let Some(line) = line else { return };
        if self.options.conclusion.has_progress() {
            if self.is_github && !self.is_in_group {
                self.is_in_group = true;
                progress(&github::group("Settle's progress"));
            }
            let time = format!("{:6.1}s", self.elapsed.as_secs_f64());
            match event {
                Event::Log { .. } => {
                    progress(&line.lines().map(|line| format!("{time} {line}\n")).collect::<String>())
                }
                _ => progress(&format!("{time} {line}\n")),
            }
            return;
        }
        // A command that shows no progress still shows its notes and warnings.
        let is_about_readiness = matches!(
            event,
            Event::Phase { .. } | Event::Verdict { .. } | Event::Cluster { .. } | Event::Diagnosis { .. }
        );
        if !is_about_readiness {
            progress(&format!("{line}\n"));
        }
    }

    fn end_progress(&mut self) {
        self.live = None;
        if self.is_in_group {
            progress(github::END_GROUP);
        }
        if self.options.conclusion == Conclusion::Status && self.options.format == Format::Text {
            self.print_status();
        }
    }

    /// Prints the result of `settle status`, which is the cluster's phase and every verdict.
    fn print_status(&self) {
        for line in self.state.last_phase_event.iter().flat_map(line::phase_lines) {
            result(&format!("{}\n", printable(&line)));
        }
        for (subject, verdict) in &self.state.verdicts {
            let text = line::with_reason(&subject_name(subject.as_ref()), &verdict.reason);
            let mut line = line::verdict_line(verdict.state, &text);
            // The line was coloured to suit standard error, and standard output may be a file.
            if !console::colors_enabled() {
                line = console::strip_ansi_codes(&line).into();
            }
            result(&format!("{line}\n"));
        }
    }

    fn print_summary(&self, summary: &Summary) {
        if !summary.ok {
            if let Some(line) = summary::after_failure(summary, &self.state) {
                progress(&line);
            }
        } else if let Some(line) =
            summary::after_success(summary, self.options.conclusion, &self.state, self.elapsed)
        {
            result(&line);
        }
    }

    fn write_junit(&self) {
        let Some(path) = &self.options.junit else { return };
        if let Err(error) = fs::write(path, junit::render(&self.state, self.elapsed)) {
            progress(&format!("warning: cannot write {}: {error}\n", printable(&path.display().to_string())));
        }
    }
}
