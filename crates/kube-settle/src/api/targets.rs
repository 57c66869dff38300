//! Parses what `wait` and `status` are to look at, as kubectl would.

use settle_core::{
    Error, Object, Result, expectation::Expectation, http_check::HttpCheck, kinds, plan::Addon,
};
use settle_engine::{KindRef, NameOrSelector, Target};
use settle_kube::Client;
use settle_sources::Decoded;

use super::manifests::Manifests;
use crate::request::Wait;

const FORMS: &str = "write KIND/NAME..., KIND NAME..., or KIND -l SELECTOR";

/// Returns the targets that the request's arguments name, and then one for each of `objects`.
pub(super) fn of(request: &Wait, objects: Vec<Object>, client: &Client) -> Result<Vec<Target>> {
    let addon = Manifests::from(request).addon(Decoded { objects, ..Decoded::default() }, Some(client))?;
    let namespace = if request.all_namespaces { "" } else { &addon.namespace };
    let mut targets = Vec::new();
    for (kind, selection) in parse_arguments(request)? {
        targets.push(Target {
            kind: KindRef::Unresolved(kind.into()),
            namespace: namespace.into(),
            selection,
            location: None,
        });
    }
    for object in &addon.objects {
        targets.push(of_manifest(object, &addon)?);
    }
    Ok(targets)
}

/// Parses the values of `--for`.
pub(super) fn expectations(request: &Wait) -> Result<Vec<Expectation>> {
    let parsed = request.conditions.iter().map(|text| Expectation::parse(text).map_err(Error::input));
    let expectations: Vec<Expectation> = parsed.collect::<Result<_>>()?;
    if expectations.iter().any(Expectation::is_deletion) && !expectations.iter().all(Expectation::is_deletion)
    {
        return Err(Error::input("an object cannot both be deleted and meet another --for"));
    }
    Ok(expectations)
}

/// Takes `http=/PATH` out of the expectations, and returns a check of it for each target. If no other expectation is left,
/// the checks stand in for the targets.
pub(super) fn take_checks(
    targets: &mut Vec<Target>,
    expectations: &mut Vec<Expectation>,
) -> Result<Vec<HttpCheck>> {
    let paths: Vec<Expectation> =
        expectations.extract_if(.., |expectation| expectation.http_path().is_some()).collect();
    let mut checks = Vec::new();
    for target in targets.iter_mut().filter(|_| !paths.is_empty()) {
        let is_service = match &target.kind {
            KindRef::Exact(kind, _) => kind.pair() == kinds::SERVICE,
            KindRef::Unresolved(word) => {
                ["svc", "service", "services"].contains(&word.to_lowercase().as_str())
            }
        };
        let (true, NameOrSelector::Name(name)) = (is_service, &mut target.selection) else {
            return Err(Error::input("--for http is only for Services that are named")
                .hint("write svc/NAME or svc/NAME:PORT"));
        };
        for path in paths.iter().filter_map(Expectation::http_path) {
            checks.push(HttpCheck::of_service(&target.namespace, name, path.into()).map_err(Error::input)?);
        }
        name.truncate(name.find(':').unwrap_or(name.len()));
    }
    if !checks.is_empty() && expectations.is_empty() {
        targets.clear();
    }
    Ok(checks)
}

fn of_manifest(object: &Object, addon: &Addon) -> Result<Target> {
    let namespace = if object.id.namespace.is_empty() { &addon.namespace } else { &object.id.namespace };
    let is_cluster_scoped = kinds::built_in_is_namespaced(&object.id.kind) == Some(false);
    if addon.enforce_namespace && *namespace != addon.namespace && !is_cluster_scoped {
        let message = format!("{} does not match --namespace {}", object.id, addon.namespace);
        return Err(Error::input(message).at(&object.location));
    }
    Ok(Target {
        kind: KindRef::Exact(object.id.kind.clone(), object.version().into()),
        namespace: namespace.clone(),
        selection: NameOrSelector::Name(object.id.name.clone()),
        location: Some(object.location.clone()),
    })
}

/// Returns each kind as it was typed, with a name or with the request's selector.
fn parse_arguments(request: &Wait) -> Result<Vec<(&str, NameOrSelector)>> {
    let selects = request.selector.is_some() || request.all_namespaces;
    let mut targets = Vec::new();
    match &request.targets[..] {
        [] if selects => return Err(Error::input("-l and -A need a kind").hint(FORMS)),
        [] => {}
        // KIND[,KIND...]
        [kinds] if !kinds.contains('/') => {
            let selector = NameOrSelector::Selector(request.selector.clone().unwrap_or_default());
            targets.extend(kinds.split(',').map(|kind| (kind, selector.clone())));
        }
        _ if selects => return Err(Error::input("-l and -A cannot be combined with names").hint(FORMS)),
        // KIND[,KIND...] NAME...
        [kinds, names @ ..] if !kinds.contains('/') => {
            for kind in kinds.split(',') {
                targets.extend(names.iter().map(|name| (kind, NameOrSelector::Name(name.clone()))));
            }
        }
        // KIND/NAME...
        pairs => {
            for pair in pairs {
                let (kind, name) = pair.split_once('/').unwrap_or((pair, ""));
                targets.push((kind, NameOrSelector::Name(name.into())));
            }
        }
    }
    if !targets.iter().all(|(kind, selection)| is_well_formed(kind, selection)) {
        return Err(
            Error::input(format!("cannot read the targets `{}`", request.targets.join(" "))).hint(FORMS)
        );
    }
    Ok(targets)
}

fn is_well_formed(kind: &str, selection: &NameOrSelector) -> bool {
    let is_kind = !kind.is_empty() && kind.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    match selection {
        NameOrSelector::Name(name) => is_kind && !name.is_empty() && !name.contains(['/', ',']),
        NameOrSelector::Selector(_) => is_kind,
    }
}
