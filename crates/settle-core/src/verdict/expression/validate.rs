//! Refuses CEL that could never work, or that would exhaust the stack. The `cel` library checks neither.

use cel::{
    ExecutionError, IdedExpr,
    common::ast::{EntryExpr, Expr},
};

use super::runtime::{ENV, VARIABLES, catch_panic};
use crate::text::did_you_mean;

/// The longest expression that is accepted.
const MAX_BYTES: usize = 2048;
/// How deeply brackets may nest. The parser recurses, and this fits a 2 MiB stack in a debug build.
pub(super) const MAX_NESTING: u16 = 20;
/// How deep the syntax tree may be. The evaluator recurses, and this fits a 2 MiB stack in a debug build.
const MAX_DEPTH: usize = 20;
/// How many `all`, `exists`, `map` and `filter` loops an expression may have, since each can multiply the
/// work of another.
const MAX_LOOPS: usize = 8;
const MAX_NESTED_LOOPS: usize = 3;

/// The names of types and namespaces that CEL itself declares.
const PREDECLARED: [&str; 12] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional",
    "string",
    "strings",
    "type",
    "uint",
];

/// Checks the length of an expression before it is parsed.
pub(super) fn source(source: &str) -> Result<(), String> {
    match source.trim().len() {
        0 => Err("it is empty".into()),
        _ if source.len() > MAX_BYTES => Err(format!("it is longer than {MAX_BYTES} bytes")),
        _ => Ok(()),
    }
}

/// Checks that a parsed expression is within the limits, and uses only variables and functions that exist.
pub(super) fn tree(tree: &IdedExpr) -> Result<(), String> {
    Validator::default().visit(tree, 0)
}

/// Walks the syntax tree of an expression.
#[derive(Default)]
struct Validator<'a> {
    /// The variables of the loops around the current node.
    loop_variables: Vec<&'a str>,
    /// How many loops have been seen so far.
    loops: usize,
}

impl<'a> Validator<'a> {
    fn visit(&mut self, node: &'a IdedExpr, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is more than {MAX_DEPTH} operations deep"));
        }
        let mut visit = |node| self.visit(node, depth + 1);
        match &node.expr {
            Expr::Literal(_) => Ok(()),
            Expr::Ident(name) => self.check_variable(name),
            Expr::Select(select) => visit(&select.operand),
            Expr::List(list) => list.elements.iter().try_for_each(visit),
            Expr::Call(call) => {
                let is_qualified = matches!(call.target.as_deref().map(|target| &target.expr),
                    Some(Expr::Ident(name)) if PREDECLARED.contains(&name.as_str()));
                if !is_qualified {
                    check_function(&call.func_name)?;
                }
                call.target.as_deref().into_iter().chain(&call.args).try_for_each(visit)
            }
            Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => visit(&entry.key).and_then(|()| visit(&entry.value)),
                EntryExpr::StructField(_) => Err("messages are not supported".into()),
            }),
            Expr::Comprehension(each) => {
                [&each.iter_range, &each.accu_init].into_iter().try_for_each(visit)?;
                self.loops += 1;
                self.loop_variables.push(&each.iter_var);
                if self.loops > MAX_LOOPS || self.loop_variables.len() > MAX_NESTED_LOOPS {
                    return Err(format!("it has more than {MAX_LOOPS} loops, or {MAX_NESTED_LOOPS} nested"));
                }
                for part in [&each.loop_cond, &each.loop_step, &each.result] {
                    self.visit(part, depth + 1)?;
                }
                self.loop_variables.pop();
                Ok(())
            }
            Expr::Struct(_) | Expr::Unspecified => Err("messages are not supported".into()),
        }
    }

    fn check_variable(&self, name: &str) -> Result<(), String> {
        if name.starts_with('@')
            || VARIABLES.iter().chain(&PREDECLARED).chain(&self.loop_variables).any(|v| *v == name)
        {
            return Ok(());
        }
        let listed = || format!("text needs quotes, and the variables are {}", VARIABLES.join(", "));
        Err(format!("unknown variable `{name}`; {}", did_you_mean(name, VARIABLES).unwrap_or_else(listed)))
    }
}

/// Fails if no function or method has this name. The library does not list them, so this makes a call and
/// sees how it fails.
fn check_function(name: &str) -> Result<(), String> {
    let is_undeclared = |target: Option<Box<IdedExpr>>| {
        let call = cel::common::ast::CallExpr { func_name: name.to_owned(), target, args: Vec::new() };
        let call = IdedExpr { id: 0, expr: Expr::Call(call) };
        let outcome = catch_panic(|| cel::Context::with_env(ENV.clone()).resolve(&call));
        matches!(outcome, Some(Err(ExecutionError::UndeclaredReference(_))))
    };
    let null = IdedExpr { id: 0, expr: Expr::Literal(cel::common::ast::LiteralValue::Null) };
    // Operators are calls too, with names such as `_+_` and `@in`.
    if name.starts_with(char::is_alphabetic) && is_undeclared(None) && is_undeclared(Some(Box::new(null))) {
        return Err(format!("unknown function `{name}`"));
    }
    Ok(())
}
