//! The rules that ship with Settle. A rule is compiled when an object of its kind is first judged.

use std::sync::{LazyLock, OnceLock};

use serde_json::Value;

use super::{
    RuleSpec,
    rule::{Rule, Selector},
};
use crate::{
    GroupKind,
    cluster_file::explain,
    verdict::Verdict,
    yaml::{self, Lines},
};

pub(super) const TEXT: &str = include_str!("pack.yaml");

struct Pack {
    lines: Lines,
    rules: Vec<(Selector, RuleSpec, OnceLock<Option<Rule>>)>,
}

/// A test compiles the whole pack, so no error can arise here.
static PACK: LazyLock<Option<Pack>> = LazyLock::new(|| {
    let document = yaml::parse("pack.yaml", TEXT.as_bytes(), 0).ok()?.pop()?;
    let entries: Vec<RuleSpec> = explain::deserialize(&document).ok()?;
    let rules = entries.into_iter().map(|entry| (entry.selector(), entry, OnceLock::new())).collect();
    Some(Pack { lines: document.lines, rules })
});

pub(super) fn evaluate(kind: &GroupKind, object: &Value) -> Option<Verdict> {
    let pack = PACK.as_ref()?;
    let mut selected = pack.rules.iter().filter(|(selector, ..)| selector.selects(kind, object));
    selected.find_map(|(_, entry, rule)| {
        rule.get_or_init(|| entry.compile(&pack.lines, "").ok())
            .as_ref()
            .filter(|rule| rule.applies(kind, object))?
            .evaluate(object)
    })
}
