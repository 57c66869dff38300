//! The one error type: a cause, where it is, and what to try.

use std::{fmt, sync::Arc};

use serde::Serialize;

use crate::ObjectId;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an error. Each class has its own exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Class {
    /// Waiting would not help.
    Failed,
    /// Bad usage or input. Nothing was changed.
    Input,
    /// Not ready at the deadline.
    NotReady,
}

impl Class {
    /// What the `settle` program exits with.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Failed => 1,
            Self::Input => 2,
            Self::NotReady => 3,
        }
    }
}

/// A line of an input file, counted from 1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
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

/// One object that kept a run from settling.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Problem {
    #[serde(flatten)]
    pub object: ObjectId,
    #[serde(flatten)]
    pub location: Option<Location>,
    pub reason: String,
    /// What lies underneath the reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
    /// What was not applied because it needs this object.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held_back: Vec<ObjectId>,
}

impl Problem {
    #[doc(hidden)]
    pub fn new(object: ObjectId, location: Option<Location>, reason: String) -> Self {
        Self { object, location, reason, causes: Vec::new(), held_back: Vec::new() }
    }
}

/// One step on the way from a problem to its root: a pod, a claim, a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cause {
    #[serde(flatten)]
    pub object: ObjectId,
    pub reason: String,
    /// The last lines that a container wrote.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
}

impl Cause {
    #[doc(hidden)]
    pub fn new(object: ObjectId, reason: String) -> Self {
        Self { object, reason, log: Vec::new() }
    }
}

/// Why a run did not settle.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Error {
    pub class: Class,
    pub message: String,
    #[serde(flatten)]
    pub location: Option<Box<Location>>,
    /// Evidence, one line each: a log's tail, the edges of a cycle.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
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

    /// Puts what it is about before the message.
    pub fn about(self, subject: &str) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        self.maybe_hint(Some(hint.into()))
    }

    pub fn maybe_hint(mut self, hint: Option<String>) -> Self {
        self.hint = hint.or(self.hint);
        self
    }

    /// This error with these problems, if there are any.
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
