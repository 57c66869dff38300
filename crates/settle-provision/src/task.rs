//! A step with all that it needs, and its part of the script for a machine.

use std::{cmp::Reverse, collections::BTreeMap, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use settle_core::{
    Error, Result,
    cluster_file::{
        ClusterFile,
        hosts::Host,
        provision::{ProvisionStep, WaitFor, When},
    },
    lifecycle::Version,
    mask,
};
use sha2::{Digest, Sha256};

use crate::machine::quote;

#[derive(Clone, Default)]
pub struct Task {
    pub step: ProvisionStep,
    /// Of its files.
    contents: Vec<Vec<u8>>,
    /// The values of the variables that were filled into it.
    filled_in: Vec<String>,
    /// Variables that describe the machine. They are not masked, and are inputs only of scripts that name them.
    facts: BTreeMap<&'static str, String>,
    /// It runs even if its check holds.
    pub is_forced: bool,
    /// For its journal entry.
    pub(crate) note: String,
}

impl Task {
    /// Relative paths in the file start at `folder`.
    pub fn all_of(file: &ClusterFile, folder: &Path) -> Result<Vec<Self>> {
        let read = |(index, step): (usize, &ProvisionStep)| {
            Self::new(step, folder, &file.variables)
                .map_err(|error| error.at(&file.locate(&format!("/spec/provision/{index}"))))
        };
        file.spec.provision.iter().enumerate().map(read).collect()
    }

    fn new(step: &ProvisionStep, folder: &Path, variables: &[String]) -> Result<Self> {
        let mut contents = Vec::new();
        for file in &step.files {
            let unreadable = |source: &Path, error: std::io::Error| {
                Error::input(format!("step `{}` cannot read {}: {error}", step.name, source.display()))
            };
            let bytes = file
                .source
                .as_ref()
                .map(|source| std::fs::read(folder.join(source)).map_err(|error| unreadable(source, error)))
                .transpose()?;
            contents.push(bytes.or(file.content.clone().map(Into::into)).unwrap_or_default());
        }
        let mut task = Self { step: step.clone(), contents, ..Self::default() };
        task.filled_in = variables.iter().filter(|value| task.mentions(value)).cloned().collect();
        Ok(task)
    }

    fn mentions(&self, word: &str) -> bool {
        self.step.run.iter().chain(&self.step.check).any(|script| script.contains(word))
            || self.contents.iter().any(|content| String::from_utf8_lossy(content).contains(word))
    }

    /// One without files.
    pub fn plain(step: ProvisionStep, note: String) -> Self {
        Self { step, note, ..Self::default() }
    }

    /// The same task, with the variables that describe a machine.
    pub fn for_machine(&self, Host { name, roles, .. }: &Host, version: Option<Version>) -> Self {
        let version = version.map(|version| version.to_string()).unwrap_or_default();
        Self {
            facts: [
                ("SETTLE_HOST", name.clone()),
                ("SETTLE_ROLES", roles.join(" ")),
                ("SETTLE_VERSION", version),
            ]
            .into(),
            ..self.clone()
        }
    }

    pub fn runs_always(&self) -> bool {
        self.step.when == When::Always
    }

    pub(crate) fn digest(&self) -> String {
        let ProvisionStep { run, env, files, .. } = &self.step;
        let facts: Vec<_> = self.facts.iter().filter(|(name, _)| self.mentions(name)).collect();
        let files: Vec<_> = files
            .iter()
            .map(|file| (&file.path, file.mode))
            .zip(self.contents.iter().map(|content| hex::encode(Sha256::digest(content))))
            .collect();
        hex::encode(&Sha256::digest(json!([run, env, facts, files]).to_string())[..16])
    }

    /// What `machine.sh` wants defined for it.
    pub(crate) fn definitions(&self) -> String {
        let ProvisionStep { name, env, timeout, .. } = &self.step;
        let variables = self
            .facts
            .iter()
            .map(|(name, value)| (*name, value))
            .chain(env.iter().map(|(name, value)| (name.as_str(), value)));
        let exports: String =
            variables.map(|(name, value)| format!("export {name}={}\n", quote(value))).collect();
        let mut secrets: Vec<&str> = env
            .values()
            .chain(&self.filled_in)
            .flat_map(|value| value.lines())
            .map(str::trim)
            .filter(|text| text.len() >= mask::SHORTEST)
            .collect();
        secrets.sort_by_key(|text| Reverse(text.len()));
        let hides: String = secrets.iter().map(|text| format!("hide {}\n", quote(text))).collect();
        let limit = timeout.map(|limit| limit.as_secs_f64().ceil().to_string()).unwrap_or_default();
        format!(
            "step={} limit={limit}\nenvironment() {{\n{exports}:\n}}\nhide_secrets() {{\n{hides}:\n}}\n",
            quote(name)
        )
    }

    /// The call that runs it. The check of a step that reboots comes only after that.
    pub(crate) fn run(&self) -> String {
        let ProvisionStep { run, check, files, reboot, .. } = &self.step;
        let script = run.as_deref().unwrap_or_default();
        let line = script.strip_prefix("#!").and_then(|rest| rest.lines().next()).unwrap_or("/bin/sh -e");
        let interpreter: Vec<String> = line.trim().splitn(2, ' ').map(|word| quote(word.trim())).collect();
        let uploads: String = files
            .iter()
            .zip(&self.contents)
            .map(|(file, content)| {
                format!(
                    "put {} '{}' '{}' &&\n",
                    quote(&file.path),
                    file.mode.map(|mode| format!("{mode:o}")).unwrap_or_default(),
                    BASE64_STANDARD.encode(content)
                )
            })
            .collect();
        let check = check.as_deref().filter(|_| !reboot).unwrap_or_default();
        format!(
            "upload() {{\n{uploads}:\n}}\nscript={} check={}\nrun {}",
            quote(script),
            quote(check),
            interpreter.join(" ")
        )
    }

    pub(crate) fn verify(&self) -> String {
        format!("check={}\nverify", quote(self.step.check.as_deref().unwrap_or_default()))
    }

    /// What it waits for: each in words, and as a script that only reads.
    pub(crate) fn conditions(&self) -> Vec<(String, String)> {
        let Some(WaitFor { file, contains, port, command, .. }) = &self.step.wait_for else {
            return Vec::new();
        };
        let exists = file.iter().map(|path| (format!("{path} to exist"), format!("[ -e {} ]", quote(path))));
        let holds = file.iter().zip(contains).map(|(path, text)| {
            (
                format!("{path} to hold the text"),
                format!("case $(cat -- {}; echo .) in *{}*?) ;; *) false ;; esac", quote(path), quote(text)),
            )
        });
        let listens =
            port.iter().map(|port| (format!("port {port} to be listened on"), format!("listens {port:04X}")));
        let succeeds = command.iter().map(|script| {
            (
                "its command to succeed".into(),
                format!(
                    "(set -- \"$(command -v timeout)\"; own_umask=$(umask); inherit; environment; printf '%s\\n' {} | \"$1\" 60 /bin/sh -e) >/dev/null 2>&1 || exit 1",
                    quote(&format!("{{\n{script}\n}} </dev/null"))
                ),
            )
        });
        exists.chain(holds).chain(listens).chain(succeeds).collect()
    }
}
