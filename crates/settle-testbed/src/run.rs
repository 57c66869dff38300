//! Running a program and looking at what it did.

use std::{
    fmt, fs,
    process::{Child, Command, Stdio},
};

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::eventually;

/// A program that is still running. It is killed if the test drops it.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child = command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn();
        Self { child: child.unwrap(), stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> Outcome {
        self.so_far(None)
    }

    fn so_far(&self, code: Option<i32>) -> Outcome {
        let read = |file: &NamedTempFile| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        Outcome { code, stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }

    /// Waits until it has printed `text`, and checks that it is still running then.
    #[track_caller]
    pub fn until_it_says(&mut self, text: &str) {
        self.until_it_has_said(1, text)
    }

    #[track_caller]
    pub fn until_it_has_said(&mut self, times: usize, text: &str) {
        eventually(&format!("it says `{text}`"), || {
            let (status, output) = (self.child.try_wait().unwrap(), self.so_far(None));
            assert!(status.is_none(), "it ended ({status:?}) while `{text}` was awaited\n{output}");
            (output.stdout.matches(text).count() + output.stderr.matches(text).count() >= times).then_some(())
        });
    }

    #[track_caller]
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, name: &str) {
        Outcome::of(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.id().to_string()]))
            .exits(0);
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let started = std::time::Instant::now();
        let status = loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                break status;
            }
            assert!(started.elapsed() < crate::CONDITION_TIMEOUT * 4, "it does not end\n{}", self.output());
            std::thread::sleep(std::time::Duration::from_millis(5));
        };
        self.so_far(status.code())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _already_ended = self.child.kill();
        let _reaped = self.child.wait();
    }
}

pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdout(Stdio::piped()).stderr(Stdio::piped()).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{self}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected `{text}` in\n{self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "did not expect `{text}` in\n{self}"
        );
        self
    }

    /// The output of `-o json`, checked against what every such stream promises.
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

    #[track_caller]
    pub fn summary(&self) -> Value {
        self.events().pop().unwrap()
    }

    /// The phases of `-o json`, each once for as long as it lasted.
    pub fn phases(&self) -> Vec<String> {
        let mut phases: Vec<String> =
            self.events().iter().filter_map(|event| Some(event["phase"].as_str()?.into())).collect();
        phases.dedup();
        phases
    }

    /// The final error, without the progress before it.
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
