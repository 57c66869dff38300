//! The rules that ship with Settle. To keep startup fast, each is compiled only when an object of its kind is
//! first evaluated.

use std::sync::{LazyLock, OnceLock};

use serde_json::Value;

use super::{
    rule::{Rule, Selector},
    spec::RuleSpec,
};
use crate::{GroupKind, verdict::state::Verdict, yaml, yaml::Lines};

pub(super) const TEXT: &str = include_str!("pack.yaml");

/// The rules of `pack.yaml`, in order of precedence.
struct Pack {
    lines: Lines,
    rules: Vec<LazyRule>,
}

/// A rule of the pack, which is compiled on first use.
struct LazyRule {
    selector: Selector,
    spec: RuleSpec,
    compiled: OnceLock<Option<Rule>>,
}

/// The parsed pack. Errors are dropped here and below, because a test compiles all of it.
static PACK: LazyLock<Option<Pack>> = LazyLock::new(|| {
    let document = yaml::parse("pack.yaml", TEXT.as_bytes(), 0).ok()?.pop()?;
    let specs: Vec<RuleSpec> = yaml::deserialize(&document).ok()?;
    let rules = specs
        .into_iter()
        .map(|spec| LazyRule { selector: spec.selector(), spec, compiled: OnceLock::new() })
        .collect();
    Some(Pack { lines: document.lines, rules })
});

/// Returns the verdict of the first rule in the pack that gives one.
pub(super) fn evaluate(kind: &GroupKind, object: &Value) -> Option<Verdict> {
    let pack = PACK.as_ref()?;
    let mut selected = pack.rules.iter().filter(|rule| rule.selector.selects(kind, object));
    selected.find_map(|LazyRule { spec, compiled, .. }| {
        let rule = compiled.get_or_init(|| spec.compile(&pack.lines, "").ok()).as_ref()?;
        if rule.applies(kind, object) { rule.evaluate(object) } else { None }
    })
}
