//! Runs a program, and makes assertions about its exit code and output.

use std::{
    fmt, fs,
    process::{Child, Command, Stdio},
};

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::wait::{CONDITION_TIMEOUT, eventually};

/// A program that is still running. It is killed if the test drops it.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    /// Starts `command` with its output in temporary files, which can be read while it runs.
    pub fn start(command: &mut Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let child = command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn();
        Self { child: child.unwrap(), stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Returns what the program has printed so far.
    pub fn output(&self) -> Outcome {
        self.so_far(None)
    }

    fn so_far(&self, code: Option<i32>) -> Outcome {
        let read = |file: &NamedTempFile| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        Outcome { code, stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }

    /// Waits until the program has printed `text`. The test fails if the program has ended by then.
    #[track_caller]
    pub fn until_it_says(&mut self, text: &str) {
        self.until_it_has_said(1, text)
    }

    /// Waits until the program has printed `text` this many times. The test fails if the program has ended by
    /// then.
    #[track_caller]
    pub fn until_it_has_said(&mut self, times: usize, text: &str) {
        eventually(&format!("it says `{text}`"), || {
            let status = self.child.try_wait().unwrap();
            let output = self.so_far(None);
            assert!(status.is_none(), "it ended ({status:?}) while `{text}` was awaited\n{output}");
            (output.stdout.matches(text).count() + output.stderr.matches(text).count() >= times).then_some(())
        });
    }

    #[track_caller]
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Returns true if the program has ended with code 0.
    pub fn has_succeeded(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some_and(|status| status.success())
    }

    /// Sends the program the signal with this name, such as `TERM`.
    pub fn signal(&self, name: &str) {
        send_signal(name, &self.id().to_string());
    }

    /// Waits for the program to end, and returns its outcome. The test fails if that takes unreasonably long.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let started = std::time::Instant::now();
        let status = loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                break status;
            }
            assert!(started.elapsed() < CONDITION_TIMEOUT * 4, "it does not end\n{}", self.output());
            std::thread::sleep(std::time::Duration::from_millis(5));
        };
        self.so_far(status.code())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both calls may fail if the program has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Sends the signal with this name to the process `pid`. The test fails if there is no such process.
pub(crate) fn send_signal(name: &str, pid: &str) {
    Outcome::of(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, pid])).exits(0);
}

/// The exit code and output of a program. Its assertions return it, so that they can be chained.
pub struct Outcome {
    /// The exit code, or `None` if a signal ended the program or it is still running.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Runs `command` to its end.
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdout(Stdio::piped()).stderr(Stdio::piped()).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Asserts that the program exited with `code`.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{self}");
        self
    }

    /// Asserts that `text` is in the standard output or the standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected `{text}` in\n{self}");
        self
    }

    /// Asserts that `text` is in neither the standard output nor the standard error.
    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "did not expect `{text}` in\n{self}"
        );
        self
    }

    /// Parses the output of `-o json`, and asserts what every such stream promises: each line names its
    /// event, and the only summary comes last.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        let events: Vec<Value> =
            self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(events.iter().all(|event| event["event"].is_string()), "\n{self}");
        assert_eq!(
            events.iter().position(|event| event["event"] == "summary"),
            Some(events.len() - 1),
            "\n{self}"
        );
        events
    }

    /// Returns the summary event of `-o json`.
    #[track_caller]
    pub fn summary(&self) -> Value {
        self.events().pop().unwrap()
    }

    /// Returns the phases that the events of `-o json` went through, without consecutive repeats.
    pub fn phases(&self) -> Vec<String> {
        let mut phases: Vec<String> =
            self.events().iter().filter_map(|event| Some(event["phase"].as_str()?.into())).collect();
        phases.dedup();
        phases
    }

    /// Returns the error at the end of the standard error, without the progress lines before it.
    pub fn error(&self) -> &str {
        let start = self
            .stderr
            .match_indices("error: ")
            .map(|(start, _)| start)
            .find(|start| *start == 0 || self.stderr[..*start].ends_with('\n'));
        start.map_or("", |start| &self.stderr[start..])
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr)
    }
}
