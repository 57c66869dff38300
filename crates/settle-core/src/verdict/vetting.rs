//! Refuses CEL that could never work, or that would exhaust the stack: `cel` checks neither.

use cel::{
    ExecutionError, IdedExpr,
    common::ast::{EntryExpr, Expr},
};

use super::expression::{ENV, VARIABLES, contained};
use crate::text::did_you_mean;

const MAX_BYTES: usize = 2048;
/// The parser and the evaluator both recurse, and these fit a 2 MiB stack in a debug build.
pub(super) const MAX_NESTING: u16 = 20;
const MAX_DEPTH: usize = 20;
/// Each `all`, `exists`, `map` or `filter` can multiply the work of another.
const MAX_LOOPS: usize = 8;
const MAX_NESTED_LOOPS: usize = 3;

/// Names that CEL itself declares.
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

pub(super) fn text(source: &str) -> Result<(), String> {
    match source.trim().len() {
        0 => Err("it is empty".into()),
        _ if source.len() > MAX_BYTES => Err(format!("it is longer than {MAX_BYTES} bytes")),
        _ => Ok(()),
    }
}

pub(super) fn tree(tree: &IdedExpr) -> Result<(), String> {
    Walk::default().visit(tree, 0)
}

#[derive(Default)]
struct Walk<'a> {
    /// The variables of the loops around the current node.
    bound: Vec<&'a str>,
    loops: usize,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, node: &'a IdedExpr, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is more than {MAX_DEPTH} operations deep"));
        }
        let mut visit = |node| self.visit(node, depth + 1);
        match &node.expr {
            Expr::Literal(_) => Ok(()),
            Expr::Ident(name) => self.variable(name),
            Expr::Select(select) => visit(&select.operand),
            Expr::List(list) => list.elements.iter().try_for_each(visit),
            Expr::Call(call) => {
                let is_qualified = matches!(call.target.as_deref().map(|target| &target.expr),
                    Some(Expr::Ident(name)) if PREDECLARED.contains(&name.as_str()));
                if !is_qualified {
                    function(&call.func_name)?;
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
                self.bound.push(&each.iter_var);
                if self.loops > MAX_LOOPS || self.bound.len() > MAX_NESTED_LOOPS {
                    return Err(format!("it has more than {MAX_LOOPS} loops, or {MAX_NESTED_LOOPS} nested"));
                }
                for part in [&each.loop_cond, &each.loop_step, &each.result] {
                    self.visit(part, depth + 1)?;
                }
                self.bound.pop();
                Ok(())
            }
            Expr::Struct(_) | Expr::Unspecified => Err("messages are not supported".into()),
        }
    }

    fn variable(&self, name: &str) -> Result<(), String> {
        if name.starts_with('@')
            || VARIABLES.iter().chain(&PREDECLARED).chain(&self.bound).any(|v| *v == name)
        {
            return Ok(());
        }
        let listed = || format!("text needs quotes, and the variables are {}", VARIABLES.join(", "));
        Err(format!("unknown variable `{name}`; {}", did_you_mean(name, VARIABLES).unwrap_or_else(listed)))
    }
}

/// The library does not list its functions, so this calls one and sees how that fails.
fn function(name: &str) -> Result<(), String> {
    let is_undeclared = |target: Option<Box<IdedExpr>>| {
        let call = cel::common::ast::CallExpr { func_name: name.to_owned(), target, args: Vec::new() };
        let call = IdedExpr { id: 0, expr: Expr::Call(call) };
        let outcome = contained(|| cel::Context::with_env(ENV.clone()).resolve(&call));
        matches!(outcome, Some(Err(ExecutionError::UndeclaredReference(_))))
    };
    let null = IdedExpr { id: 0, expr: Expr::Literal(cel::common::ast::LiteralValue::Null) };
    // Operators are calls too, with names such as `_+_` and `@in`.
    if name.starts_with(char::is_alphabetic) && is_undeclared(None) && is_undeclared(Some(Box::new(null))) {
        return Err(format!("unknown function `{name}`"));
    }
    Ok(())
}
