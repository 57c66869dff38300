//! Parses and evaluates kubectl's dialect of JSONPath, which differs from the standard one in its escapes and
//! its braces.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use serde_json::Value;

use crate::Json;

/// The longest path that is accepted.
const MAX_BYTES: usize = 1024;

/// A parsed JSONPath, such as `.status.conditions[?(@.type=="Ready")].status`.
#[derive(Debug, Clone)]
pub(super) struct Path(Vec<Segment>);

/// One step of a path, which leads from a value to any number of others.
#[derive(Debug, Clone)]
enum Segment {
    Field(String),
    /// `[n]` selects one item of a list. A negative index counts from the end.
    Index(i64),
    /// `[from:to]` selects a range of items.
    Slice(Option<i64>, Option<i64>),
    /// `*` selects every item or field.
    Children,
    /// `..` selects the value itself and everything under it.
    Descendants,
    /// `[?(…)]` selects the items whose value at the path passes the comparison, or just exists if there is none.
    Filter(Path, Option<Comparison>),
}

/// The operator and the right-hand side of a filter.
#[derive(Debug, Clone)]
struct Comparison {
    /// The orderings for which the operator is true, such as less and equal for `<=`.
    accepted: &'static [Ordering],
    operand: Value,
}

/// Each operator with the orderings that it accepts. Longer ones come first, so that `<=` is not read as `<`.
const OPERATORS: [(&str, &[Ordering]); 6] = [
    ("==", &[Equal]),
    ("!=", &[Less, Greater]),
    ("<=", &[Less, Equal]),
    (">=", &[Greater, Equal]),
    ("<", &[Less]),
    (">", &[Greater]),
];

impl Path {
    /// Parses a path. The braces and the first dot are optional, as in kubectl.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let inner = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')).unwrap_or(text).trim();
        match inner.strip_prefix('$').unwrap_or(inner) {
            "" | "." => Err("the path is empty".into()),
            _ if text.len() > MAX_BYTES => Err(format!("the path is longer than {MAX_BYTES} bytes")),
            inner => Self::parse_segments(inner, true),
        }
    }

    /// Parses a path that has no braces. `may_filter` is false inside a filter, since filters cannot be nested.
    fn parse_segments(mut rest: &str, may_filter: bool) -> Result<Self, String> {
        let mut segments = Vec::new();
        while !rest.is_empty() {
            if let Some(inside) = rest.strip_prefix('[') {
                let end = find_outside(inside, |c| c == ']').ok_or("a `[` is not closed")?;
                segments.push(parse_bracket(inside[..end].trim(), may_filter)?);
                rest = &inside[end + 1..];
            } else if rest.starts_with("..") {
                if segments.iter().any(|segment| matches!(segment, Segment::Descendants)) {
                    return Err("`..` can be used once".into());
                }
                segments.push(Segment::Descendants);
                rest = &rest[1..];
            } else if rest.starts_with(".[") {
                rest = &rest[1..];
            } else {
                rest = rest.strip_prefix('.').unwrap_or(rest);
                let (name, after) =
                    rest.split_at(find_outside(rest, |c| ".[".contains(c)).unwrap_or(rest.len()));
                segments.push(match name {
                    "" => return Err("a field's name is missing".into()),
                    "*" => Segment::Children,
                    _ if name.contains(|c: char| c.is_whitespace() || "]{}()'\"=,".contains(c)) => {
                        return Err(format!("`{name}` is not a field's name"));
                    }
                    _ => Segment::Field(name.replace('\\', "")),
                });
                rest = after;
            }
        }
        Ok(Self(segments))
    }

    pub(super) fn starts_at(&self, field: &str) -> bool {
        matches!(self.0.first(), Some(Segment::Field(first)) if first == field)
    }

    /// Returns the values at this path that are not null. It calls `visit` with each value on the way to them.
    pub(super) fn find<'a>(&self, root: &'a Value, visit: &mut dyn FnMut(&Value)) -> Vec<&'a Value> {
        self.0.iter().fold(vec![root], |found, segment| {
            let next = found.into_iter().flat_map(|value| segment.apply(value));
            next.filter(|value| !value.is_null()).inspect(|value| visit(value)).collect()
        })
    }
}

impl Segment {
    /// Returns the values that this segment selects from `value`.
    fn apply<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        let items = value.items();
        let position = |index: i64| {
            let distance = usize::try_from(index.unsigned_abs()).ok()?;
            if index < 0 { items.len().checked_sub(distance) } else { Some(distance) }
        };
        match self {
            Self::Field(name) => value.get(name).into_iter().collect(),
            Self::Index(index) => position(*index).and_then(|at| items.get(at)).into_iter().collect(),
            Self::Slice(from, to) => {
                let end = to.map_or(items.len(), |to| position(to).unwrap_or(0));
                items.iter().take(end).skip(from.and_then(position).unwrap_or(0)).collect()
            }
            Self::Children => items.iter().chain(value.fields().map(|(_, child)| child)).collect(),
            Self::Descendants => {
                let mut all = vec![value];
                let mut next = 0;
                while let Some(&parent) = all.get(next) {
                    all.extend(Self::Children.apply(parent));
                    next += 1;
                }
                all
            }
            Self::Filter(path, comparison) => {
                let accepts = |found: &&Value| comparison.as_ref().is_none_or(|test| test.accepts(found));
                items.iter().filter(|item| path.find(item, &mut |_| ()).iter().any(accepts)).collect()
            }
        }
    }
}

impl Comparison {
    fn accepts(&self, found: &Value) -> bool {
        let order = match (found, &self.operand) {
            (Value::String(found), Value::String(operand)) => found.partial_cmp(operand),
            (Value::Bool(found), Value::Bool(operand)) => found.partial_cmp(operand),
            (Value::Number(found), Value::Number(operand)) => found.as_f64().partial_cmp(&operand.as_f64()),
            _ => None,
        };
        order.is_some_and(|order| self.accepted.contains(&order))
    }
}

/// Parses what stands between `[` and `]`.
fn parse_bracket(inside: &str, may_filter: bool) -> Result<Segment, String> {
    let number = |text: &str| {
        text.trim().parse().map_err(|_| format!("`[{inside}]` is not an index, a key or a filter"))
    };
    let bound = |text: &str| (!text.trim().is_empty()).then(|| number(text)).transpose();
    if let Some(test) = inside.strip_prefix("?(").and_then(|test| test.strip_suffix(')')) {
        return if may_filter { parse_filter(test.trim()) } else { Err("filters cannot be nested".into()) };
    }
    match (inside, unquoted(inside), inside.split_once(':')) {
        ("*", ..) => Ok(Segment::Children),
        (_, Some(key), _) => Ok(Segment::Field(key.replace('\\', ""))),
        (_, _, Some((from, to))) => Ok(Segment::Slice(bound(from)?, bound(to)?)),
        _ => number(inside).map(Segment::Index),
    }
}

/// Parses what stands between `?(` and `)`.
fn parse_filter(test: &str) -> Result<Segment, String> {
    let malformed = || format!("`{test}` is not a filter such as `@.type==\"Ready\"`");
    let body = test.strip_prefix('@').ok_or_else(malformed)?;
    let (path, rest) = body.split_at(find_outside(body, |c| "=!<>".contains(c)).unwrap_or(body.len()));
    let path = Path::parse_segments(path.trim(), false)?;
    if rest.is_empty() {
        return Ok(Segment::Filter(path, None));
    }
    let operator =
        OPERATORS.iter().find_map(|(sign, accepted)| Some((rest.strip_prefix(sign)?.trim(), *accepted)));
    let (operand, accepted) = operator.ok_or_else(malformed)?;
    let operand = match unquoted(operand) {
        Some(text) => text.into(),
        None => serde_json::from_str(operand).map_err(|_| malformed())?,
    };
    Ok(Segment::Filter(path, Some(Comparison { accepted, operand })))
}

/// Returns what is between the quotes, if `text` is exactly one quoted string.
pub(super) fn unquoted(text: &str) -> Option<&str> {
    ['\'', '"'].into_iter().find_map(|quote| {
        text.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(quote))
    })
}

/// Returns the position of the first wanted character that is not escaped, quoted or within brackets.
pub(super) fn find_outside(text: &str, is_wanted: impl Fn(char) -> bool) -> Option<usize> {
    let mut quote = None;
    let mut depth = 0_usize;
    let mut is_escaped = false;
    for (at, c) in text.char_indices() {
        match c {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            _ if quote.is_some() => quote = quote.filter(|open| *open != c),
            _ if depth == 0 && is_wanted(c) => return Some(at),
            '\'' | '"' => quote = Some(c),
            '[' | '{' => depth += 1,
            ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}
