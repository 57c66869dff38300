//! Checks what the types of a cluster file cannot express, such as unique names and fields that exclude each other.

mod aks;
mod hosts;
mod local;
mod names;

use std::{path::Path, time::Duration};

use self::names::{name, node_metadata, unique_names};
use super::{
    addon::AddonSpec, file::ClusterFile, lenient::Short, pool::Pool, provider::ProviderSpec, remote,
    spec::API_VERSION,
};
use crate::{Error, Json, Result, sops, text::did_you_mean, yaml::Document};

/// The operator takes a cluster that needs a reconcile any sooner for one that is flapping.
const MIN_INTERVAL: Duration = Duration::from_secs(10);

/// Checks the document's `apiVersion` and `kind`.
pub(super) fn header(document: &Document) -> Result<()> {
    if sops::is_encrypted(&document.value) {
        return Err(Error::input("a cluster file cannot be encrypted")
            .at(&document.lines.locate("/sops"))
            .hint("put secrets in encrypted manifests or values files"));
    }
    for (field, expected) in [("apiVersion", API_VERSION), ("kind", "Cluster")] {
        let message = match document.value[field].text() {
            found if found == expected => continue,
            "" => format!("this is not a cluster file: `{field}` is missing"),
            found => format!("this is not a cluster file that Settle knows: `{field}` is `{found}`"),
        };
        let hint = match document.value[field].text().eq_ignore_ascii_case(expected) {
            true => format!("did you mean `{field}: {expected}`?"),
            false => format!("expected `{field}: {expected}`; plain manifests go to `settle apply`"),
        };
        return Err(Error::input(message).at(&document.lines.locate(&format!("/{field}"))).hint(hint));
    }
    if let Some(field) =
        ["environments", "variables"].iter().find(|field| document.value.get(field).is_some())
    {
        return Err(Error::input(format!("`{field}` belongs under `spec`"))
            .at(&document.lines.locate(&format!("/{field}"))));
    }
    Ok(())
}

/// Checks the file's name and its whole spec, and returns the first mistake.
pub(super) fn spec(file: &ClusterFile) -> Result<()> {
    let spec = &file.spec;
    name(file, "/metadata/name", &file.name)?;
    if let Some(namespace) = &spec.inventory_namespace {
        name(file, "/spec/inventoryNamespace", namespace)?;
    }
    if spec.interval.is_some_and(|interval| interval < MIN_INTERVAL) {
        return Err(Error::input("`interval` must be 10s or more").at(&file.locate("/spec/interval")));
    }
    let pools = spec.pools.as_deref().unwrap_or_default();
    unique_names(file, "/spec/pools", pools.iter().map(|pool| pool.name.as_str()))?;
    for (index, Pool { labels, taints, .. }) in pools.iter().enumerate() {
        node_metadata(
            file,
            &format!("/spec/pools/{index}"),
            &labels.clone().unwrap_or_default(),
            taints.as_deref().unwrap_or_default(),
        )?;
    }
    unique_names(file, "/spec/provision", spec.provision.iter().map(|step| step.name.as_str()))?;
    for (index, step) in spec.provision.iter().enumerate() {
        step.check().map_err(|error| error.at(&file.locate(&format!("/spec/provision/{index}"))))?;
    }
    unique_names(file, "/spec/addons", spec.addons.iter().map(|addon| addon.name.as_str()))?;
    unique_names(file, "/spec/ready/checks", spec.ready.checks.iter().map(|check| check.name.as_str()))?;

    provider(file)?;
    for (index, addon) in spec.addons.iter().enumerate() {
        let at = format!("/spec/addons/{index}");
        if let Some(namespace) = &addon.namespace {
            name(file, &format!("{at}/namespace"), namespace)?;
        }
        sources(addon, &spec.addons[..index]).map_err(|error| error.at(&file.locate(&at)))?;
        fetched(addon).map_err(|error| {
            error.at(&file.locate(&format!("{at}/{}", if addon.git.is_some() { "git" } else { "oci" })))
        })?;
        needs(file, addon, &at)?;
    }
    Ok(())
}

/// Checks that every addon which the one at the pointer `at` needs exists and is enabled.
fn needs(file: &ClusterFile, addon: &AddonSpec, at: &str) -> Result<()> {
    let addons = &file.spec.addons;
    let is_disabled = |need: &&String| addons.iter().any(|other| other.name == **need && !other.enabled);
    if addon.enabled
        && let Some(need) = addon.needs.iter().find(is_disabled)
    {
        return Err(Error::input(format!("addon `{}` needs `{need}`, which is disabled", addon.name))
            .at(&file.locate(&format!("{at}/needs"))));
    }
    let names = || addons.iter().map(|addon| addon.name.as_str());
    for (position, need) in addon.needs.iter().enumerate() {
        if !names().any(|name| name == need) {
            return Err(Error::input(format!(
                "addon `{}` needs `{need}`, which is not an addon",
                addon.name
            ))
            .at(&file.locate(&format!("{at}/needs/{position}")))
            .maybe_hint(did_you_mean(need, names())));
        }
    }
    Ok(())
}

/// Runs the provider's own checks, and refuses the fields that it would otherwise silently ignore.
fn provider(file: &ClusterFile) -> Result<()> {
    match &file.spec.provider {
        ProviderSpec::Aks(spec) => aks::check(spec, file),
        ProviderSpec::Hosts(spec) => {
            hosts::check(spec, file)?;
            refuse_if_set(file, "hosts", "/spec/pools")
        }
        ProviderSpec::Existing(_) => {
            refuse_if_set(file, "existing", "/spec/version")?;
            refuse_if_set(file, "existing", "/spec/pools")
        }
        ProviderSpec::Local(spec) => {
            local::check(spec, file)?;
            for (index, pool) in file.document["spec"]["pools"].items().iter().enumerate() {
                for (key, _) in pool.fields() {
                    if !["name", "count", "labels", "taints"].contains(&key.as_str()) {
                        refuse_if_set(file, "local", &format!("/spec/pools/{index}/{key}"))?;
                    }
                }
            }
            Ok(())
        }
    }
}

/// Fails if the field at `pointer`, which this provider does not support, is anything but null or an empty list.
fn refuse_if_set(file: &ClusterFile, provider: &str, pointer: &str) -> Result<()> {
    let Some(value) = file.document.pointer(pointer) else { return Ok(()) };
    if value.is_null() || value.as_array().is_some_and(Vec::is_empty) {
        return Ok(());
    }
    let field = pointer.rsplit('/').next().unwrap_or_default();
    Err(Error::input(format!("the `{provider}` provider cannot set `{field}`"))
        .at(&file.locate(pointer))
        .hint("remove the field"))
}

/// Checks that an addon has exactly one source. One with `credentials` must be the only such addon, and
/// cannot be edited.
fn sources(addon: &AddonSpec, earlier: &[AddonSpec]) -> Result<()> {
    let given = [
        !addon.manifests.is_empty() || !addon.inline.is_empty() || addon.config_map.is_some(),
        addon.helm.is_some(),
        addon.kustomize.is_some(),
        addon.credentials.is_some(),
    ];
    let is_edited = addon.namespace.is_some()
        || !(addon.ignore_fields.is_empty() && addon.exclude.is_empty() && addon.patches.is_empty());
    let why = match given.iter().filter(|is_given| **is_given).count() {
        0 if !addon.is_fetched() => "lists no manifests",
        _ if addon.git.is_some() && addon.oci.is_some() => "can have only one of `git` and `oci`",
        _ if addon.credentials.is_some() && addon.is_fetched() => {
            "has `credentials`, and so no `git` or `oci`"
        }
        2.. => "can have only one of `manifests`, `helm`, `kustomize` and `credentials`",
        _ if addon.credentials.is_some() && earlier.iter().any(|other| other.credentials.is_some()) => {
            "is a second one with `credentials`"
        }
        _ if addon.credentials.is_some() && is_edited => {
            "has `credentials`, and so no `namespace`, `exclude`, `patches` or `ignoreFields`"
        }
        _ => return Ok(()),
    };
    Err(Error::input(format!("addon `{}` {why}", addon.name)))
}

/// Checks an addon's repository or artifact, and that its other sources stay within that.
fn fetched(addon: &AddonSpec) -> Result<()> {
    match (&addon.git, &addon.oci) {
        (Some(Short(git)), _) => git.check()?,
        (_, Some(Short(oci))) => oci.check()?,
        (None, None) => return Ok(()),
    }
    if addon.helm.as_ref().is_some_and(|helm| helm.repo.is_some() || helm.version.is_some()) {
        return Err(Error::input("a chart from `git` or `oci` has no `repo` and no `version`"));
    }
    let manifests = addon.manifests.iter().map(|manifest| &manifest.0.place);
    let mut paths = manifests.chain(&addon.kustomize).chain(addon.helm.as_ref().map(|helm| &helm.chart));
    paths.try_for_each(|path| remote::check_inside(Path::new(path)))
}
