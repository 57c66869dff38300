//! A provisioning step together with its inputs, and the shell code that runs it on a machine.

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

use crate::script::quote;

/// Something that a step waits for before it runs.
pub(crate) struct Condition {
    /// The words that follow "waiting for" in a message.
    pub(crate) description: String,
    /// A script that only reads, and succeeds once the condition holds.
    pub(crate) script: String,
}

/// A step of the cluster file with everything loaded that is needed to run it.
#[derive(Clone, Default)]
pub struct Task {
    pub step: ProvisionStep,
    /// The contents of the step's files, in the order of `step.files`.
    contents: Vec<Vec<u8>>,
    /// The values of the cluster file's variables that occur in the step. They are masked in its log.
    filled_in: Vec<String>,
    /// Environment variables that describe the machine. They are not masked, and count as inputs only if the
    /// step mentions them.
    facts: BTreeMap<&'static str, String>,
    /// True if the step is to run even when its check already passes.
    pub is_forced: bool,
    /// The note to store in the step's journal entry.
    pub(crate) note: String,
}

impl Task {
    /// Loads every provisioning step of the cluster file. Relative paths in the file start at `folder`.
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
            contents.push(match &file.source {
                Some(source) => {
                    std::fs::read(folder.join(source)).map_err(|error| unreadable(source, error))?
                }
                None => file.content.clone().unwrap_or_default().into(),
            });
        }
        let mut task = Self { step: step.clone(), contents, ..Self::default() };
        task.filled_in = variables.iter().filter(|value| task.mentions(value)).cloned().collect();
        Ok(task)
    }

    /// Returns true if `word` occurs in the step's script, its check or one of its files.
    fn mentions(&self, word: &str) -> bool {
        self.step.run.iter().chain(&self.step.check).any(|script| script.contains(word))
            || self.contents.iter().any(|content| String::from_utf8_lossy(content).contains(word))
    }

    /// Returns a task for a step that has no files. `note` is stored in its journal entry.
    pub fn plain(step: ProvisionStep, note: String) -> Self {
        Self { step, note, ..Self::default() }
    }

    /// Returns a copy of the task with the `SETTLE_*` environment variables that describe this host.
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

    /// Returns a digest of the step's inputs, by which a later run can tell whether they have changed.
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

    /// Returns the shell variables and functions that `machine.sh` expects for a step: its name, time limit
    /// and environment, and the secrets to mask in its log.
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
            .filter(|text| text.len() >= mask::MIN_MASKED_LENGTH)
            .collect();
        secrets.sort_by_key(|text| Reverse(text.len()));
        let hides: String = secrets.iter().map(|text| format!("hide {}\n", quote(text))).collect();
        let limit = timeout.map(|limit| limit.as_secs_f64().ceil().to_string()).unwrap_or_default();
        format!(
            "step={} limit={limit}\nenvironment() {{\n{exports}:\n}}\nhide_secrets() {{\n{hides}:\n}}\n",
            quote(name)
        )
    }

    /// Returns the shell code that uploads the step's files and runs it. The check of a step that reboots is
    /// left out, because it is run only after the reboot.
    pub(crate) fn run_call(&self) -> String {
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

    /// Returns the shell code that runs only the step's check, and records the step if the check passes.
    pub(crate) fn verify_call(&self) -> String {
        format!("check={}\nverify", quote(self.step.check.as_deref().unwrap_or_default()))
    }

    /// Returns the conditions of the step's `waitFor`, in the order in which they are awaited.
    pub(crate) fn conditions(&self) -> Vec<Condition> {
        let Some(WaitFor { file, contains, port, command, .. }) = &self.step.wait_for else {
            return Vec::new();
        };
        let mut conditions = Vec::new();
        let mut add =
            |description: String, script: String| conditions.push(Condition { description, script });
        if let Some(path) = file {
            let file = quote(path);
            add(format!("{path} to exist"), format!("[ -e {file} ]"));
            if let Some(text) = contains {
                let script =
                    format!("case $(cat -- {file}; echo .) in *{}*?) ;; *) false ;; esac", quote(text));
                add(format!("{path} to hold the text"), script);
            }
        }
        if let Some(port) = port {
            add(format!("port {port} to be listened on"), format!("listens {port:04X}"));
        }
        if let Some(command) = command {
            let block = quote(&format!("{{\n{command}\n}} </dev/null"));
            let script = format!(
                "(set -- \"$(command -v timeout)\"; own_umask=$(umask); inherit; environment; \
                 printf '%s\\n' {block} | \"$1\" 60 /bin/sh -e) >/dev/null 2>&1 || exit 1"
            );
            add("its command to succeed".into(), script);
        }
        conditions
    }
}
