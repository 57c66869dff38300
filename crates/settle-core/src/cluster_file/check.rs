//! What a cluster file must satisfy beyond its shape.

use std::collections::BTreeMap;

use super::{API_VERSION, AddonSpec, ClusterFile, Pool, ProviderSpec, Taint};
use crate::{
    Error, Json, Result,
    text::{DNS_LABEL_RULE, did_you_mean, is_dns_label},
    yaml::Document,
};

pub(super) fn header(document: &Document) -> Result<()> {
    for (field, expected) in [("apiVersion", API_VERSION), ("kind", "Cluster")] {
        let message = match document.value[field].text() {
            found if found == expected => continue,
            "" => format!("this is not a cluster file: `{field}` is missing"),
            found => format!("this is not a cluster file that Settle knows: `{field}` is `{found}`"),
        };
        return Err(Error::input(message)
            .at(&document.lines.locate(&format!("/{field}")))
            .hint(format!("expected `{field}: {expected}`; plain manifests go to `settle apply`")));
    }
    Ok(())
}

pub(super) fn meaning(file: &ClusterFile) -> Result<()> {
    let spec = &file.spec;
    name(file, "/metadata/name", &file.name)?;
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

    provider(file)?;
    for (index, addon) in spec.addons.iter().enumerate() {
        let at = format!("/spec/addons/{index}");
        if let Some(namespace) = &addon.namespace {
            name(file, &format!("{at}/namespace"), namespace)?;
        }
        sources(addon, &spec.addons[..index]).map_err(|error| error.at(&file.locate(&at)))?;
        let is_disabled = |need: &&String| {
            addon.enabled && spec.addons.iter().any(|other| other.name == **need && !other.enabled)
        };
        if let Some(need) = addon.needs.iter().find(is_disabled) {
            return Err(Error::input(format!("addon `{}` needs `{need}`, which is disabled", addon.name))
                .at(&file.locate(&format!("{at}/needs"))));
        }
        let names = || spec.addons.iter().map(|addon| addon.name.as_str());
        if let Some(position) = addon.needs.iter().position(|need| !names().any(|name| name == need)) {
            let need = &addon.needs[position];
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

/// No field is silently ignored.
fn provider(file: &ClusterFile) -> Result<()> {
    let pools = file.document["spec"]["pools"].items();
    let (name, mut unfit): (&str, Vec<String>) = match &file.spec.provider {
        ProviderSpec::Aks(aks) => return aks.check(file),
        ProviderSpec::Hosts(hosts) => hosts.check(file).map(|()| ("hosts", vec!["pools".into()]))?,
        ProviderSpec::Existing(_) => ("existing", vec!["version".into(), "pools".into()]),
        ProviderSpec::Local(local) => {
            local.check(file)?;
            let fields = pools
                .iter()
                .enumerate()
                .flat_map(|(index, pool)| pool.fields().map(move |(key, _)| (index, key)));
            (
                "local",
                fields
                    .filter(|(_, key)| !["name", "count", "labels", "taints"].contains(&key.as_str()))
                    .map(|(index, key)| format!("pools/{index}/{key}"))
                    .collect(),
            )
        }
    };
    unfit.retain(|field| {
        file.document["spec"]
            .pointer(&format!("/{field}"))
            .is_some_and(|value| !value.is_null() && value.as_array() != Some(&Vec::new()))
    });
    unfit.first().map_or(Ok(()), |field| {
        Err(Error::input(format!(
            "the `{name}` provider cannot set `{}`",
            field.rsplit('/').next().unwrap_or_default()
        ))
        .at(&file.locate(&format!("/spec/{field}")))
        .hint("remove the field"))
    })
}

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
        0 => "lists no manifests",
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

fn name(file: &ClusterFile, pointer: &str, name: &str) -> Result<()> {
    if is_dns_label(name) {
        return Ok(());
    }
    Err(Error::input(format!("`{name}` is not a valid name")).at(&file.locate(pointer)).hint(DNS_LABEL_RULE))
}

pub(super) fn unique_names<'a>(
    file: &ClusterFile,
    list: &str,
    names: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let mut seen: Vec<&str> = Vec::new();
    for (index, entry) in names.enumerate() {
        let pointer = format!("{list}/{index}/name");
        name(file, &pointer, entry)?;
        if let Some(first) = seen.iter().position(|earlier| *earlier == entry) {
            let line = file.locate(&format!("{list}/{first}/name")).line;
            return Err(
                Error::input(format!("`{entry}` is already used on line {line}")).at(&file.locate(&pointer))
            );
        }
        seen.push(entry);
    }
    Ok(())
}

/// The server would refuse these too, but only after a cluster had been started for them.
pub(super) fn node_metadata(
    file: &ClusterFile,
    at: &str,
    labels: &BTreeMap<String, String>,
    taints: &[Taint],
) -> Result<()> {
    let is_word = |word: &str| is_dns_label(&word.to_ascii_lowercase().replace(['_', '.'], "-"));
    let is_key = |key: &str| match key.split_once('/') {
        Some((prefix, word)) => prefix.split('.').all(is_dns_label) && is_word(word),
        None => is_word(key),
    };
    let labels = labels.iter().map(|(key, value)| ("label", key, value.as_str()));
    let taints = taints.iter().map(|taint| ("taint", &taint.key, taint.value.as_deref().unwrap_or("")));
    match labels.chain(taints).find(|(_, key, value)| !is_key(key) || !(value.is_empty() || is_word(value))) {
        None => Ok(()),
        Some((what, key, value)) => Err(Error::input(format!("`{key}={value}` is not a valid {what}"))
            .at(&file.locate(&format!("{at}/{what}s/{key}")))
            .hint("keys and values have at most 63 letters, digits, `-`, `_` and `.`")),
    }
}
