//! Reads targets as kubectl does.

use settle_core::{Error, Object, Result, kinds};

use super::Wait;
use crate::{
    apply::loose_addon,
    engine::{KindRef, NameOrSelector, Target},
};

const FORMS: &str = "write KIND/NAME..., KIND NAME..., or KIND -l SELECTOR";

/// What the request's words name, and then its `objects`.
pub(super) fn of(request: &Wait, objects: Vec<Object>, default_namespace: &str) -> Result<Vec<Target>> {
    let addon = loose_addon(objects, request.namespace.as_deref(), default_namespace)?;
    let namespace = if request.all_namespaces { "" } else { &addon.namespace };
    let typed = |(word, choice): (&str, NameOrSelector)| Target {
        kind: KindRef::Unresolved(word.into()),
        namespace: namespace.into(),
        choice,
        location: None,
    };
    let mut targets: Vec<Target> = choices(request)?.into_iter().map(typed).collect();

    for object in &addon.objects {
        let own = Some(object.id.namespace.as_str()).filter(|own| !own.is_empty());
        if addon.enforce_namespace
            && own.is_some_and(|own| own != addon.namespace)
            && kinds::built_in_is_namespaced(&object.id.kind) != Some(false)
        {
            return Err(Error::input(format!(
                "{} does not match --namespace {}",
                object.id, addon.namespace
            ))
            .at(&object.location));
        }
        targets.push(Target {
            kind: KindRef::Exact(object.id.kind.clone(), object.version().into()),
            namespace: own.unwrap_or(&addon.namespace).into(),
            choice: NameOrSelector::Name(object.id.name.clone()),
            location: Some(object.location.clone()),
        });
    }
    Ok(targets)
}

fn choices(request: &Wait) -> Result<Vec<(&str, NameOrSelector)>> {
    let name = |name: &str| NameOrSelector::Name(name.into());
    let choices: Vec<(&str, NameOrSelector)> = match &request.targets[..] {
        [] if request.selector.is_some() || request.all_namespaces => {
            return Err(Error::input("-l and -A need a kind").hint(FORMS));
        }
        [] => Vec::new(),
        [kinds] if !kinds.contains('/') => kinds
            .split(',')
            .map(|kind| (kind, NameOrSelector::Selector(request.selector.clone().unwrap_or_default())))
            .collect(),
        _ if request.selector.is_some() || request.all_namespaces => {
            return Err(Error::input("-l and -A cannot be combined with names").hint(FORMS));
        }
        [kinds, names @ ..] if !kinds.contains('/') => {
            kinds.split(',').flat_map(|kind| names.iter().map(move |each| (kind, name(each)))).collect()
        }
        pairs => pairs
            .iter()
            .map(|pair| {
                pair.split_once('/').map_or((pair.as_str(), name("")), |(kind, each)| (kind, name(each)))
            })
            .collect(),
    };
    for (kind, choice) in &choices {
        let is_kind = !kind.is_empty() && kind.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
        if !is_kind
            || matches!(choice, NameOrSelector::Name(name) if name.is_empty() || name.contains(['/', ',']))
        {
            return Err(
                Error::input(format!("cannot read the targets `{}`", request.targets.join(" "))).hint(FORMS)
            );
        }
    }
    Ok(choices)
}
