//! A chart's values, and the arguments that pass them to `helm`. Values are often secret, so their text goes through files
//! in memory.

use std::{ffi::OsString, mem, path::Path};

use serde_json::Value;
use settle_core::{
    Error, Result,
    cluster_file::Helm,
    sops::{self, Decrypted},
    yaml::{self, Options, Variables},
};

use super::memory_file::MemoryFile;
use crate::loader::Loader;

#[derive(Clone, Default)]
pub(super) struct Values {
    /// Each document of the values files and each mapping of inline values, in their order of rising precedence.
    pub(super) layers: Vec<Value>,
    /// The values of `--set-value`, which override the layers.
    pub(super) settings: Vec<Setting>,
    /// Those among the layers' values that were encrypted.
    pub(super) decrypted: Decrypted,
}

/// The arguments that give `helm` some values. They work for as long as this exists.
#[derive(Default)]
pub(super) struct ValueArguments {
    pub(super) arguments: Vec<OsString>,
    files: Vec<MemoryFile>,
}

impl ValueArguments {
    /// Adds an argument that is `prefix` and the path of a file with this text.
    fn add_file(&mut self, prefix: &str, text: &str) -> Result<()> {
        let file = MemoryFile::new(text)?;
        self.arguments.push(format!("{prefix}{}", file.path.display()).into());
        self.files.push(file);
        Ok(())
    }
}

/// One `KEY=VALUE`. The key is in the syntax of Helm's `--set`, and is left for Helm to read.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Setting {
    pub(super) key: String,
    pub(super) value: Value,
}

impl Values {
    pub(super) async fn read(
        helm: &Helm,
        settings: &[String],
        loader: Loader<'_>,
        variables: Option<Variables<'_>>,
    ) -> Result<Self> {
        let mut values = Self::default();
        for (files, inline) in helm.values_in_order() {
            for path in files {
                values.add_file(path, loader, variables).await?;
            }
            if let Some(inline) = inline.cloned().map(Value::Object) {
                sops::refuse_ciphertext(&inline)?;
                values.layers.push(inline);
            }
        }
        for setting in settings.iter().map(|text| parse_settings(text)).collect::<Result<Vec<_>>>()?.concat()
        {
            sops::refuse_ciphertext(&serde_json::json!({&setting.key: setting.value}))?;
            values.settings.retain(|earlier| {
                earlier.key != setting.key && !earlier.key.starts_with(&format!("{}[", setting.key))
            });
            values.settings.push(setting);
        }
        Ok(values)
    }

    async fn add_file(
        &mut self,
        path: &Path,
        loader: Loader<'_>,
        variables: Option<Variables<'_>>,
    ) -> Result<()> {
        let source = loader.read_one(path).await?;
        let options = Options { variables, budget: Some(&loader.shared.budget), ..Options::default() };
        let mut plain = source.plain.iter();
        for mut document in yaml::parse_with(&source.name, &source.bytes, options)? {
            if sops::is_encrypted(&document.value)
                && let Some(plain) = plain.next()
            {
                self.decrypted.fill_in(&mut document.value, plain);
                self.decrypted.add_printed_forms();
                loader.reporter.hide_decrypted(&self.decrypted.values);
            }
            let check = match document.value.is_object() {
                true => sops::refuse_ciphertext(&document.value),
                false => Err(Error::input("a values file must hold a mapping")),
            };
            check.map_err(|error| error.at(&document.lines.locate("")))?;
            self.layers.push(document.value);
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.layers.is_empty() && self.settings.is_empty()
    }

    pub(super) fn arguments(&self) -> Result<ValueArguments> {
        let mut all = ValueArguments::default();
        for layer in &self.layers {
            all.add_file("--values=", &layer.to_string())?;
        }
        for Setting { key, value } in &self.settings {
            match value {
                Value::String(text) => all.add_file(&format!("--set-file={key}="), text)?,
                Value::Array(_) => all.arguments.push(format!("--set-json={key}=[]").into()),
                // A number from a file would be a float, which templates print differently.
                _ => all.arguments.push(format!("--set={key}={value}").into()),
            }
        }
        Ok(all)
    }
}

/// Parses one `--set-value` as Helm parses `--set`. A list becomes an empty list, followed by a setting for each item. The
/// errors do not repeat the text, since it may be a secret.
fn parse_settings(mut text: &str) -> Result<Vec<Setting>> {
    let mut settings = Vec::new();
    loop {
        let (key, rest) = split_unescaped(text, &['=', ',']);
        let rest = rest.strip_prefix('=').filter(|_| !key.is_empty()).ok_or_else(|| {
            Error::input("--set-value takes KEY=VALUE").hint("write a comma within a value as `\\,`")
        })?;
        if let Some(mut items) = rest.strip_prefix('{') {
            settings.push(Setting { key: key.into(), value: Value::Array(Vec::new()) });
            for index in 0.. {
                let (item, rest) = split_unescaped(items, &[',', '}']);
                settings.push(Setting { key: format!("{key}[{index}]"), value: typed(item) });
                let Some(more) = rest.strip_prefix(',') else {
                    text = rest
                        .strip_prefix('}')
                        .ok_or_else(|| Error::input("a list in --set-value must end with `}`"))?;
                    break;
                };
                items = more;
            }
        } else {
            let value;
            (value, text) = split_unescaped(rest, &[',']);
            settings.push(Setting { key: key.into(), value: typed(value) });
        }
        text = text.strip_prefix(',').unwrap_or(text);
        if text.is_empty() {
            return Ok(settings);
        }
    }
}

/// Splits `text` before the first of these characters that has no backslash in front of it.
fn split_unescaped<'a>(text: &'a str, ends: &[char]) -> (&'a str, &'a str) {
    let mut is_escaped = false;
    let end = text.find(|c: char| {
        let was_escaped = mem::take(&mut is_escaped);
        is_escaped = c == '\\' && !was_escaped;
        ends.contains(&c) && !was_escaped
    });
    text.split_at(end.unwrap_or(text.len()))
}

/// Reads a value by Helm's rules, in which a number with a leading zero or a decimal point is text.
fn typed(escaped: &str) -> Value {
    let mut characters = escaped.chars();
    let unescaped = std::iter::from_fn(|| {
        characters.next().and_then(|c| if c == '\\' { characters.next() } else { Some(c) })
    });
    let text: String = unescaped.collect();
    match (text.to_lowercase().as_str(), text.parse::<i64>()) {
        ("true", _) => true.into(),
        ("false", _) => false.into(),
        ("null", _) => Value::Null,
        (_, Ok(number)) if text == "0" || !text.starts_with('0') => number.into(),
        _ => text.into(),
    }
}
