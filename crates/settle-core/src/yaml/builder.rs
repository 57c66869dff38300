//! Builds JSON values from the YAML parser's events, within limits that hostile input cannot get around.

use std::{borrow::Cow, collections::HashMap, mem, sync::Arc};

use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Value};

use super::{
    document::{Document, Lines},
    scalar,
    variables::Substitutions,
};
use crate::{Error, Json, Location, Result};

/// How deeply values may nest. The limit keeps recursion from overflowing the stack.
const MAX_DEPTH: usize = 200;
/// How many unquoted dashes, as in `[apply, -f, -]`, are repaired in one file. Each costs another pass over it.
const MAX_BARE_DASHES: usize = 50;
/// Roughly how much memory the expansion of aliases may take for one file.
const MAX_ALIAS_BYTES: usize = 64 << 20;

/// Parses YAML text that starts on `first_line` of `file`. Lines are recorded for values up to `line_depth`
/// levels down.
pub(super) fn documents(
    file: Arc<str>,
    text: &str,
    first_line: usize,
    line_depth: usize,
    substitutions: &Substitutions,
) -> Result<Vec<Document>> {
    let mut text = Cow::Borrowed(text);
    let mut repairs = 0;
    loop {
        let (documents, bare_dash) = {
            let mut builder = Builder::new(file.clone(), &text, first_line, line_depth, substitutions);
            (builder.documents(), builder.bare_dash)
        };
        // The parser refuses the last item of `[apply, -f, -]`, as YAML 1.2 says, but kubectl takes it. So
        // quote that dash and try again.
        match bare_dash.and_then(|index| text.char_indices().nth(index)) {
            Some((at, '-')) if repairs < MAX_BARE_DASHES => text.to_mut().replace_range(at..=at, "'-'"),
            _ => return documents,
        }
        repairs += 1;
    }
}

/// Reads the events of one file, and builds its documents.
struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: Arc<str>,
    /// The line of the latest event.
    line: usize,
    /// The line of the file on which the parsed text starts.
    first_line: usize,
    substitutions: &'a Substitutions,
    /// How many levels down line numbers are recorded.
    line_depth: usize,
    /// The JSON pointer of the value that is being read.
    pointer: String,
    lines: HashMap<String, usize>,
    repeated_keys: Vec<(String, Location)>,
    /// The values of the current document's anchors, by the parser's ID for each.
    anchors: HashMap<usize, Value>,
    /// Roughly how much memory anchors and aliases have taken so far.
    alias_bytes: usize,
    /// The position, in characters, of the unquoted dash that the parser failed on, if it did.
    bare_dash: Option<usize>,
}

impl<'a> Builder<'a> {
    fn new(
        file: Arc<str>,
        text: &'a str,
        first_line: usize,
        line_depth: usize,
        substitutions: &'a Substitutions,
    ) -> Self {
        // These make the parser agree with libyaml, which kubectl's parser is a port of.
        let options = granit_parser::options! {
            block_scalar_eof_without_line_feed: true,
            block_scalar_indent_at_least_one: true,
        };
        Self {
            parser: Parser::new_from_str_with_options(text, options),
            file,
            line: first_line,
            first_line,
            substitutions,
            line_depth,
            pointer: String::new(),
            lines: HashMap::new(),
            repeated_keys: Vec::new(),
            anchors: HashMap::new(),
            alias_bytes: 0,
            bare_dash: None,
        }
    }
    fn here(&self) -> Location {
        Location { file: self.file.clone(), line: self.line }
    }

    fn error(&self, message: impl Into<String>) -> Error {
        Error::input(message).at(&self.here())
    }

    /// Returns the parser's next event, and notes its line.
    fn next(&mut self) -> Result<Event<'a>> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = self.first_line - 1 + span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = self.first_line - 1 + error.marker().line();
                let why = error.info().to_string();
                if why.contains("cannot start with '-' followed by") {
                    self.bare_dash = Some(error.marker().index());
                }
                if why.contains("recursion limit") {
                    return Err(self.too_deep());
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

    /// Reads the document that starts with the event `first`. Returns `None` if it is empty.
    fn document(&mut self, first: Event<'a>) -> Result<Option<Document>> {
        self.lines.insert(String::new(), self.line);
        let value = self.node(first, 0)?;
        self.anchors.clear();
        let lines = Lines { file: self.file.clone(), by_pointer: mem::take(&mut self.lines) };
        let repeated_keys = mem::take(&mut self.repeated_keys);
        Ok((!value.is_null()).then_some(Document { value, lines, repeated_keys }))
    }

    /// Reads the scalar, list, mapping or alias that starts with `event`.
    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Value> {
        self.check_depth(depth)?;
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar { value, style, tag, .. } => {
                let tag = tag.as_deref().map(|tag| tag.suffix());
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                let unset = |name: &str| {
                    self.error(format!("the variable {name} is not set")).hint(format!(
                        "pass --set {name}=VALUE, write ${{{name}:-default}}, or write $${{ for a plain ${{"
                    ))
                };
                match self.substitutions.fill(&value, is_plain && tag.is_none()).map_err(unset)? {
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
            self.count_alias_bytes(measure(&value).bytes)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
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
        if depth >= self.line_depth {
            return self.node(event, depth + 1);
        }
        let parent = self.pointer.len();
        self.pointer.extend(["/", &segment.to_string()]);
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
        let Size { bytes, height } = measure(value);
        self.check_depth(depth + height)?;
        self.count_alias_bytes(bytes)?;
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

/// How much a copy of a value adds to a document.
struct Size {
    /// Roughly the memory that it takes.
    bytes: usize,
    /// How many levels of lists and mappings it has.
    height: usize,
}

fn measure(value: &Value) -> Size {
    const VALUE_BYTES: usize = 32;
    const MAP_BYTES: usize = 640;
    let own_bytes = match value {
        Value::String(text) => VALUE_BYTES + text.len(),
        Value::Object(fields) => MAP_BYTES + fields.keys().map(String::len).sum::<usize>(),
        _ => VALUE_BYTES,
    };
    let mut size = Size { bytes: own_bytes, height: 0 };
    for child in value.items().iter().chain(value.fields().map(|(_, field)| field)) {
        let child = measure(child);
        size.bytes += child.bytes;
        size.height = size.height.max(child.height + 1);
    }
    size
}
