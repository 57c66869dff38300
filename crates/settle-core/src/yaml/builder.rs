//! Builds values from the parser's events.

use std::{borrow::Cow, collections::HashMap, mem, sync::Arc};

use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value};

use super::{Document, Lines, scalar, variables::Filling};
use crate::{Error, Location, Result};

const MAX_DEPTH: usize = 200;
/// Each costs one more pass over the file.
const MAX_BARE_DASHES: usize = 50;
/// Roughly the bytes of memory that aliases may add to one file.
const MAX_ALIAS_WEIGHT: usize = 64 << 20;

pub(super) fn documents(
    file: Arc<str>,
    text: &str,
    first_line: usize,
    line_depth: usize,
    filling: &Filling,
) -> Result<Vec<Document>> {
    let mut text = Cow::Borrowed(text);
    for _ in 0..MAX_BARE_DASHES {
        let (outcome, dash) = attempt(file.clone(), &text, first_line, line_depth, filling);
        // YAML 1.2 forbids the last item of `[apply, -f, -]`, which kubectl takes.
        let Some(at) = dash.and_then(|index| text.char_indices().nth(index)).filter(|(_, c)| *c == '-')
        else {
            return outcome;
        };
        text.to_mut().replace_range(at.0..=at.0, "'-'");
    }
    attempt(file, &text, first_line, line_depth, filling).0
}

/// With the position of the character, if it was a bare dash that the parser refused.
fn attempt(
    file: Arc<str>,
    text: &str,
    first_line: usize,
    line_depth: usize,
    filling: &Filling,
) -> (Result<Vec<Document>>, Option<usize>) {
    // These make the parser agree with libyaml, which kubectl's parser is a port of.
    let options = granit_parser::options! {
        block_scalar_eof_without_line_feed: true,
        block_scalar_indent_at_least_one: true,
    };
    let mut builder = Builder {
        parser: Parser::new_from_str_with_options(text, options),
        file,
        line: first_line,
        first_line,
        filling,
        line_depth,
        pointer: String::new(),
        lines: HashMap::new(),
        repeated_keys: Vec::new(),
        anchors: HashMap::new(),
        alias_weight: 0,
        bare_dash: None,
    };
    (builder.documents(), builder.bare_dash)
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: Arc<str>,
    /// The line of the latest event.
    line: usize,
    first_line: usize,
    filling: &'a Filling,
    line_depth: usize,
    pointer: String,
    lines: HashMap<String, usize>,
    repeated_keys: Vec<(String, Location)>,
    anchors: HashMap<usize, Value>,
    alias_weight: usize,
    bare_dash: Option<usize>,
}

impl<'a> Builder<'a> {
    fn here(&self) -> Location {
        Location { file: self.file.clone(), line: self.line }
    }

    fn error(&self, message: impl Into<String>) -> Error {
        Error::input(message).at(&self.here())
    }

    fn next(&mut self) -> Result<Event<'a>> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = self.first_line - 1 + span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = self.first_line - 1 + error.marker().line();
                let why = error.info().to_string();
                self.bare_dash =
                    why.contains("cannot start with '-' followed by").then(|| error.marker().index());
                if why.contains("recursion limit") {
                    self.check_depth(usize::MAX)?;
                }
                Err(self.error(format!("invalid YAML: {why}")))
            }
            None => Err(self.error("invalid YAML: the file ends too early")),
        }
    }

    fn documents(&mut self) -> Result<Vec<Document>> {
        let mut documents = Vec::new();
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return Ok(documents),
                event if event.is_node() => documents.extend(self.document(event)?),
                _ => {}
            }
        }
    }

    fn document(&mut self, first: Event<'a>) -> Result<Option<Document>> {
        self.lines.insert(String::new(), self.line);
        let value = self.node(first, 0)?;
        self.anchors.clear();
        let lines = Lines { file: self.file.clone(), by_pointer: mem::take(&mut self.lines) };
        let repeated_keys = mem::take(&mut self.repeated_keys);
        Ok((!value.is_null()).then_some(Document { value, lines, repeated_keys }))
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Value> {
        self.check_depth(depth)?;
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar { value, style, tag, .. } => {
                let (tag, is_plain) =
                    (tag.as_deref().map(|tag| tag.suffix()), matches!(style, ScalarStyle::Plain { .. }));
                let unset = |name: &str| {
                    self.error(format!("the variable {name} is not set")).hint(format!(
                        "pass --set {name}=VALUE, write ${{{name}:-default}}, or write $${{ for a plain ${{"
                    ))
                };
                match self.filling.fill(&value, is_plain && tag.is_none()).map_err(unset)? {
                    Some(filled) => filled,
                    None => scalar::resolve(&value, is_plain, tag).map_err(|why| self.error(why))?,
                }
            }
            Event::SequenceStart { .. } => self.sequence(depth)?,
            Event::MappingStart { .. } => self.mapping(depth)?,
            Event::Alias { anchor_id, .. } => self.expand(anchor_id, depth)?,
            _ => return Err(self.error("invalid YAML: expected a value")),
        };
        if let Some(anchor) = anchor {
            self.charge(measure(&value).0)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn check_depth(&self, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(self.error(format!("values nest more than {MAX_DEPTH} levels deep")));
        }
        Ok(())
    }

    /// Reads the value of a key or an index that stands on `line`.
    fn child(&mut self, step: &dyn ToString, line: usize, event: Event<'a>, depth: usize) -> Result<Value> {
        if depth >= self.line_depth {
            return self.node(event, depth + 1);
        }
        let parent = self.pointer.len();
        self.pointer.extend(["/", &step.to_string()]);
        self.lines.insert(self.pointer.clone(), line);
        let value = self.node(event, depth + 1);
        self.pointer.truncate(parent);
        value
    }

    fn sequence(&mut self, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok(items.into()),
                event => items.push(self.child(&items.len(), self.line, event, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value> {
        let mut fields = Map::new();
        let mut merges = false;
        loop {
            let event = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                return Ok(fields.into());
            }
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let place = self.here();
            let key = self.key(event, depth)?;
            let event = self.next()?;
            let value = self.child(&key, place.line, event, depth)?;
            if is_merge {
                merges = true;
                merge(&mut fields, value).map_err(|why| Error::input(why).at(&place))?;
                continue;
            }
            if !merges && fields.contains_key(&key) {
                self.repeated_keys.push((key.clone(), place));
            }
            fields.insert(key, value);
        }
    }

    fn key(&mut self, event: Event<'a>, depth: usize) -> Result<String> {
        match self.node(event, depth + 1)? {
            Value::String(key) => Ok(key),
            key @ (Value::Bool(_) | Value::Number(_)) => Ok(key.to_string()),
            Value::Null => Err(self.error("a key is empty")),
            _ => {
                Err(self.error("a key is not text").hint("is this a `{{ template }}` that was not rendered?"))
            }
        }
    }

    fn expand(&mut self, anchor: usize, depth: usize) -> Result<Value> {
        let value = self.anchors.get(&anchor).ok_or_else(|| self.error("an anchor contains itself"))?;
        let (weight, height) = measure(value);
        self.check_depth(depth + height)?;
        self.charge(weight)?;
        Ok(self.anchors[&anchor].clone())
    }

    fn charge(&mut self, weight: usize) -> Result<()> {
        self.alias_weight += weight;
        if self.alias_weight > MAX_ALIAS_WEIGHT {
            return Err(self.error(format!("aliases expand to more than {} MiB", MAX_ALIAS_WEIGHT >> 20)));
        }
        Ok(())
    }
}

/// As in kubectl, a merge overrides the keys above it, and the first of several sources wins.
fn merge(into: &mut Map<String, Value>, sources: Value) -> Result<(), &'static str> {
    match sources {
        Value::Object(fields) => into.extend(fields),
        Value::Array(sources) => sources.into_iter().rev().try_for_each(|source| merge(into, source))?,
        _ => return Err("`<<` takes a mapping or a list of mappings"),
    }
    Ok(())
}

/// A value's approximate size in memory, and its height.
fn measure(value: &Value) -> (usize, usize) {
    let add = |(weight, height): (usize, usize), (more, below): (usize, usize)| {
        (weight + more, height.max(below + 1))
    };
    match value {
        Value::String(text) => (32 + text.len(), 0),
        Value::Array(items) => items.iter().map(measure).fold((32, 0), add),
        Value::Object(fields) => {
            fields.values().map(measure).fold((640 + fields.keys().map(String::len).sum::<usize>(), 0), add)
        }
        _ => (32, 0),
    }
}
