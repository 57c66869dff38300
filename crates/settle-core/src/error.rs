//! The error type that all of Settle uses. It holds a message, the place in the input, and a hint at what to try.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::ObjectId;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Sorts errors by what the caller can do about them. Each class has its own exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Class {
    /// Something has failed, and waiting longer would not help.
    Failed,
    /// The usage or the input is wrong. Nothing was changed.
    Input,
    /// The deadline passed before everything was ready.
    NotReady,
}

impl Class {
    /// Returns the code that the `settle` program exits with for this class.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Failed => 1,
            Self::Input => 2,
            Self::NotReady => 3,
        }
    }
}

/// A line of an input file, counted from 1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Location {
    pub file: Arc<str>,
    pub line: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// An object that kept a run from succeeding, and the reason.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Problem {
    #[serde(flatten)]
    pub object: ObjectId,
    /// Where the object is defined, if it is part of the input.
    #[serde(flatten)]
    pub location: Option<Location>,
    pub reason: String,
    /// The related objects that explain the reason, such as the pod that crashes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
    /// The objects that were not applied because they wait for this one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held_back: Vec<ObjectId>,
}

impl Problem {
    #[doc(hidden)]
    pub fn new(object: ObjectId, location: Option<Location>, reason: String) -> Self {
        Self { object, location, reason, causes: Vec::new(), held_back: Vec::new() }
    }
}

/// A related object that explains a [`Problem`], such as a crashing pod, an unbound claim or a node that is down.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cause {
    #[serde(flatten)]
    pub object: ObjectId,
    pub reason: String,
    /// The last lines of the container's log, if the cause is a container.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
}

impl Cause {
    #[doc(hidden)]
    pub fn new(object: ObjectId, reason: String) -> Self {
        Self { object, reason, log: Vec::new() }
    }
}

/// Says why a run did not succeed.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Error {
    pub class: Class,
    pub message: String,
    /// The line of the input that the error is about.
    #[serde(flatten)]
    pub location: Option<Box<Location>>,
    /// Lines of evidence, such as the end of a log or the edges of a cycle.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// The objects that failed or did not become ready.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    /// What the user could try next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

#[doc(hidden)]
impl Error {
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { class, message, location: None, details: Vec::new(), problems: Vec::new(), hint: None }
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(Class::Input, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Class::Failed, message)
    }

    pub fn at(mut self, location: &Location) -> Self {
        self.location = Some(Box::new(location.clone()));
        self
    }

    /// Prefixes the message with `subject` and a colon.
    pub fn about(self, subject: &str) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        self.maybe_hint(Some(hint.into()))
    }

    /// Sets the hint if one is given, and otherwise keeps the present one.
    pub fn maybe_hint(mut self, hint: Option<String>) -> Self {
        self.hint = hint.or(self.hint);
        self
    }

    /// Returns `Ok` if there are no problems, and otherwise this error with the problems attached.
    pub fn unless_empty(self, problems: Vec<Problem>) -> Result<()> {
        if problems.is_empty() { Ok(()) } else { Err(Self { problems, ..self }) }
    }

    pub fn details(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(lines);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Some(location) => write!(f, "{location}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}
