//! Builds JSON values from the YAML parser's events, within limits that hostile input cannot get around.

use std::{borrow::Cow, collections::HashMap, mem, sync::Arc};

use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value};

use super::{
    budget::{Budget, MAX_OBJECT_JSON, Size},
    document::{Document, Lines},
    options::Options,
    repairs::Repair,
    scalar,
    variables::Substitutions,
};
use crate::{Error, Location, Result};

/// How deeply values may nest. The limit keeps recursion from overflowing the stack.
const MAX_DEPTH: usize = 200;
/// How many times the text of one file is repaired. Each time costs another pass over it.
const MAX_REPAIRS: usize = 50;
/// Roughly how much memory the expansion of aliases may take for one file.
const MAX_ALIAS_BYTES: usize = 64 << 20;

/// Some text of a file, with all that is needed to parse it.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub(super) file: &'a Arc<str>,
    /// The line of the file on which the text starts.
    pub(super) first_line: usize,
    pub(super) options: Options<'a>,
    pub(super) budget: &'a Budget,
    pub(super) substitutions: &'a Substitutions,
}

/// Says why text was refused.
pub(super) struct Refusal {
    pub(super) error: Error,
    /// It is too large, and so would be as JSON too.
    pub(super) is_over_limit: bool,
}

pub(super) fn documents(text: &str, input: Input<'_>) -> Result<Vec<Document>, Refusal> {
    let mut text = Cow::Borrowed(text);
    let mut repairs = 0;
    loop {
        let mut builder = Builder::new(&text, input);
        let outcome = builder.documents();
        let Builder { repair, memory, is_over_limit, .. } = builder;
        match outcome {
            Ok(documents) => {
                input.budget.add_memory(memory);
                return Ok(documents);
            }
            Err(_) if repairs < MAX_REPAIRS && repair.is_some_and(|repair| repair.apply(&mut text)) => {
                repairs += 1
            }
            Err(error) => return Err(Refusal { error, is_over_limit }),
        }
    }
}

/// Reads the events of one file, and builds its documents.
struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    input: Input<'a>,
    /// The line of the latest event.
    line: usize,
    /// The JSON pointer of the value that is being read.
    pointer: String,
    lines: HashMap<String, usize>,
    repeated_keys: Vec<(String, Location)>,
    unset: Vec<(String, Error)>,
    /// The values of the current document's anchors, by the parser's ID for each.
    anchors: HashMap<usize, Value>,
    /// Roughly how much memory anchors and aliases have taken so far.
    alias_bytes: usize,
    /// Roughly how much memory all values have taken so far.
    memory: usize,
    /// The first line of the object that is being read, and roughly how long its JSON is so far.
    object: (usize, usize),
    is_over_limit: bool,
    /// The text lacks a final line break, and is read as if it had one.
    gains_line_break: bool,
    /// If it is, this is the latest scalar, provided that it is a block which ends in a line break.
    last_block: Option<String>,
    /// What would let the parser go on, if it has failed.
    repair: Option<Repair>,
}

impl<'a> Builder<'a> {
    fn new(text: &'a str, input: Input<'a>) -> Self {
        // These make the parser agree with libyaml, which kubectl's parser is a port of.
        let options = granit_parser::options! {
            block_scalar_eof_without_line_feed: !input.options.ends_last_line,
            block_scalar_indent_at_least_one: true,
        };
        Self {
            parser: Parser::new_from_str_with_options(text, options),
            input,
            line: input.first_line,
            pointer: String::new(),
            lines: HashMap::new(),
            repeated_keys: Vec::new(),
            unset: Vec::new(),
            anchors: HashMap::new(),
            alias_bytes: 0,
            memory: 0,
            object: (input.first_line, 0),
            is_over_limit: false,
            gains_line_break: input.options.ends_last_line && !text.ends_with('\n'),
            last_block: None,
            repair: None,
        }
    }

    fn here(&self) -> Location {
        Location { file: self.input.file.clone(), line: self.line }
    }

    fn error(&self, message: impl Into<String>) -> Error {
        Error::input(message).at(&self.here())
    }

    /// Returns the parser's next event, and notes its line.
    fn next(&mut self) -> Result<Event<'a>> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = self.input.first_line - 1 + span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = self.input.first_line - 1 + error.marker().line();
                let why = error.info().to_string();
                self.repair = Repair::for_error(&why, error.marker().index());
                if why.contains("recursion limit") {
                    return Err(self.too_deep());
                }
                Err(self.error(format!("invalid YAML: {why}")))
            }
            None => Err(self.error("invalid YAML: the file ends too early")),
        }
    }

    fn documents(&mut self) -> Result<Vec<Document>> {
        let mut documents: Vec<Document> = Vec::new();
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => {
                    if let Some(last) = documents.last_mut() {
                        last.completed_text = self.last_block.take();
                    }
                    return Ok(documents);
                }
                event if event.is_node() => documents.extend(self.document(event)?),
                _ => {}
            }
        }
    }

    /// Reads the document that starts with the event `first`. Returns `None` if it is empty.
    fn document(&mut self, first: Event<'a>) -> Result<Option<Document>> {
        self.lines.insert(String::new(), self.line);
        self.object = (self.line, 0);
        let value = self.node(first, 0)?;
        self.anchors.clear();
        let lines = Lines { file: self.input.file.clone(), by_pointer: mem::take(&mut self.lines) };
        let repeated_keys = mem::take(&mut self.repeated_keys);
        let unset = mem::take(&mut self.unset);
        Ok((!value.is_null()).then_some(Document {
            value,
            lines,
            repeated_keys,
            unset,
            completed_text: None,
        }))
    }

    /// Reads the scalar, list, mapping or alias that starts with `event`.
    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Value> {
        self.check_depth(depth)?;
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar { value, style, tag, .. } => {
                self.scalar(&value, style, tag.as_deref().map(|tag| tag.suffix()))?
            }
            Event::SequenceStart { .. } => self.sequence(depth)?,
            Event::MappingStart { .. } => self.mapping(depth)?,
            Event::Alias { anchor_id, .. } => self.expand(anchor_id, depth)?,
            _ => return Err(self.error("invalid YAML: expected a value")),
        };
        if let Some(anchor) = anchor {
            self.count_alias_bytes(Size::of(&value).memory)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn scalar(&mut self, text: &str, style: ScalarStyle, tag: Option<&str>) -> Result<Value> {
        let is_plain = matches!(style, ScalarStyle::Plain { .. });
        let value = match self.input.substitutions.fill(text, is_plain && tag.is_none()) {
            Ok(Some(filled)) => filled,
            Ok(None) => scalar::resolve(text, is_plain, tag).map_err(|why| self.error(why))?,
            Err(name) => {
                let error = self.error(format!("the variable {name} is not set")).hint(format!(
                    "pass --set {name}=VALUE, write ${{{name}:-default}}, or write $${{ for a plain ${{"
                ));
                if !self.input.options.allows_unset {
                    return Err(error);
                }
                self.unset.push((self.pointer.clone(), error));
                "".into()
            }
        };
        if self.gains_line_break {
            let is_block = matches!(style, ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. });
            self.last_block = value.as_str().filter(|text| is_block && text.ends_with('\n')).map(Into::into);
        }
        self.count(Size::of(&value))?;
        Ok(value)
    }

    /// Adds to the size of the run's input and of the present object, and fails once either is over its limit.
    fn count(&mut self, size: Size) -> Result<()> {
        let (first_line, json) = &mut self.object;
        self.memory += size.memory;
        *json += size.json;
        let outcome = if self.input.options.holds_objects && *json > MAX_OBJECT_JSON {
            let message = format!(
                "this object is larger than {} MiB, which no API server accepts",
                MAX_OBJECT_JSON >> 20
            );
            Err(Error::input(message).at(&Location { file: self.input.file.clone(), line: *first_line }))
        } else {
            self.input.budget.check_memory(self.memory).map_err(|error| error.at(&self.here()))
        };
        self.is_over_limit = outcome.is_err();
        outcome
    }

    fn check_depth(&self, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH { Err(self.too_deep()) } else { Ok(()) }
    }

    fn too_deep(&self) -> Error {
        self.error(format!("values nest more than {MAX_DEPTH} levels deep"))
    }

    /// Reads the value under a key or an index, and records that it stands on `line`.
    fn child(
        &mut self,
        segment: &dyn ToString,
        line: usize,
        event: Event<'a>,
        depth: usize,
    ) -> Result<Value> {
        if depth >= self.input.options.line_depth {
            return self.node(event, depth + 1);
        }
        let parent = self.pointer.len();
        self.pointer.extend(["/", &segment.to_string()]);
        self.lines.insert(self.pointer.clone(), line);
        self.memory += Size::of_text(&self.pointer).memory;
        let value = self.node(event, depth + 1);
        self.pointer.truncate(parent);
        value
    }

    fn sequence(&mut self, depth: usize) -> Result<Value> {
        self.count(Size::LIST)?;
        let holds_objects = depth == 1 && self.pointer == "/items";
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok(items.into()),
                event => {
                    if holds_objects {
                        self.object = (self.line, 0);
                    }
                    items.push(self.child(&items.len(), self.line, event, depth)?);
                }
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value> {
        self.count(Size::MAPPING)?;
        let mut fields = Map::new();
        let mut has_merge = false;
        loop {
            let event = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                return Ok(fields.into());
            }
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let location = self.here();
            let key = self.key(event, depth)?;
            let event = self.next()?;
            let value = self.child(&key, location.line, event, depth)?;
            if is_merge {
                has_merge = true;
                merge(&mut fields, value).map_err(|why| Error::input(why).at(&location))?;
                continue;
            }
            if !has_merge && fields.contains_key(&key) {
                self.repeated_keys.push((key.clone(), location));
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

    /// Returns a copy of the value that an alias refers to.
    fn expand(&mut self, anchor: usize, depth: usize) -> Result<Value> {
        let value = self.anchors.get(&anchor).ok_or_else(|| self.error("an anchor contains itself"))?;
        let size = Size::of(value);
        self.check_depth(depth + size.height)?;
        self.count_alias_bytes(size.memory)?;
        self.count(size)?;
        Ok(self.anchors[&anchor].clone())
    }

    /// Adds to the memory that aliases have taken, and fails once that is over the limit.
    fn count_alias_bytes(&mut self, bytes: usize) -> Result<()> {
        self.alias_bytes += bytes;
        if self.alias_bytes > MAX_ALIAS_BYTES {
            return Err(self.error(format!("aliases expand to more than {} MiB", MAX_ALIAS_BYTES >> 20)));
        }
        Ok(())
    }
}

/// Applies a merge key (`<<`). As in kubectl, it overrides the keys above it, and the first of several
/// sources wins.
fn merge(into: &mut Map<String, Value>, sources: Value) -> Result<(), &'static str> {
    match sources {
        Value::Object(fields) => into.extend(fields),
        Value::Array(sources) => sources.into_iter().rev().try_for_each(|source| merge(into, source))?,
        _ => return Err("`<<` takes a mapping or a list of mappings"),
    }
    Ok(())
}
