//! Checks the names, labels and taints that several parts of a cluster file have.

use std::collections::BTreeMap;

use crate::{
    Error, Result,
    cluster_file::{file::ClusterFile, pool::Taint},
    text::{DNS_LABEL_RULE, is_dns_label},
};

/// Checks that the name at `pointer` is a DNS label.
pub(super) fn name(file: &ClusterFile, pointer: &str, name: &str) -> Result<()> {
    if is_dns_label(name) {
        return Ok(());
    }
    Err(Error::input(format!("`{name}` is not a valid name")).at(&file.locate(pointer)).hint(DNS_LABEL_RULE))
}

/// Checks that the items of the list at the pointer `list` have valid names, and that no name is used twice.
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

/// Checks the labels and taints of the pool or host at the pointer `at`. The API server would refuse bad ones
/// too, but only after a cluster had been started for them.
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
