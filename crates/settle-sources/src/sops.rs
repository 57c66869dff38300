//! Decrypts and encrypts with the `sops` program, which finds the user's keys in its usual places. All text goes through
//! pipes, so nothing that is decrypted touches the disk.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use settle_core::{Error, Result, event::Reporter, sops, yaml};
use settle_io::tools::{Toolbox, pins};
use tokio::process::Command;

use crate::{manifest_file::ManifestFile, program, scratch::Scratch};

/// How many files are decrypted at once. Each may take a request to a cloud's key service.
const MAX_PROCESSES: usize = 8;

/// Runs the `sops` in `PATH`, or else the pinned one.
#[derive(Clone, Copy)]
pub struct Sops<'a> {
    pub tools: Option<&'a Toolbox>,
    pub reporter: &'a Reporter,
}

impl Sops<'_> {
    /// Gives each of the files that is encrypted its plain documents.
    pub(crate) async fn decrypt_all(self, files: Vec<ManifestFile>) -> Result<Vec<ManifestFile>> {
        let decryptions: Vec<_> = files.into_iter().map(|file| self.decrypt(file)).collect();
        stream::iter(decryptions).buffered(MAX_PROCESSES).try_collect().await
    }

    pub(crate) async fn decrypt(self, mut file: ManifestFile) -> Result<ManifestFile> {
        if encrypted_documents(&file).is_empty() {
            return Ok(file);
        }
        let format = if file.bytes.trim_ascii_start().starts_with(b"{") { "json" } else { "yaml" };
        file.plain = self.plain_documents(&file.name, &file.bytes, &["--input-type", format]).await?;
        Ok(file)
    }

    /// Decrypts what kustomize has built. It has reordered and added fields, so the checksum over each whole document cannot
    /// hold. Every value is still authenticated together with its place in the document.
    pub(crate) async fn decrypt_built(self, mut file: ManifestFile) -> Result<ManifestFile> {
        if String::from_utf8_lossy(&file.bytes).contains("kind: Secret") {
            let documents = yaml::parse(&file.name, &file.bytes, 0).unwrap_or_default();
            documents.iter().try_for_each(|document| sops::refuse_generated_ciphertext(&document.value))?;
        }
        let decrypt = async |document: Value| {
            let ciphertext = sops::only_ciphertext(&document).to_string();
            self.plain_documents(&file.name, ciphertext.as_bytes(), &["--input-type", "json", "--ignore-mac"])
                .await
        };
        let decryptions: Vec<_> = encrypted_documents(&file).into_iter().map(decrypt).collect();
        let plain = stream::iter(decryptions).buffered(MAX_PROCESSES).try_concat().await?;
        file.plain = plain;
        Ok(file)
    }

    /// Encrypts any bytes for the keys of a rule in [`sops::Decrypted`].
    pub async fn encrypt_bytes(self, name: &str, bytes: &[u8], creation_rule: &Value) -> Result<String> {
        let scratch = Scratch::new()?;
        let config = scratch.write("sops.yaml", json!({"creation_rules": [creation_rule]}).to_string())?;
        let mut command = self.command().await?;
        command.arg("--config").arg(config);
        command.args(["--encrypt", "--input-type", "binary", "--output-type", "json", "/dev/stdin"]);
        let encrypted = program::filter(&mut command, bytes, &format!("sops cannot encrypt {name}")).await?;
        Ok(String::from_utf8_lossy(&encrypted).into())
    }

    /// Undoes [`Self::encrypt_bytes`].
    pub async fn decrypt_bytes(self, name: &str, encrypted: &str) -> Result<Vec<u8>> {
        self.run_decrypt(name, encrypted.as_bytes(), &["--input-type", "json", "--output-type", "binary"])
            .await
    }

    async fn plain_documents(self, name: &str, encrypted: &[u8], flags: &[&str]) -> Result<Vec<Value>> {
        let plain = self.run_decrypt(name, encrypted, &[flags, &["--output-type", "yaml"]].concat()).await?;
        let documents = yaml::parse(name, &plain, 0)
            .map_err(|_| Error::input(format!("{name} is not valid YAML once it is decrypted")))?;
        Ok(documents.into_iter().map(|document| document.value).collect())
    }

    async fn run_decrypt(self, name: &str, encrypted: &[u8], flags: &[&str]) -> Result<Vec<u8>> {
        let mut command = self.command().await?;
        command.arg("--decrypt").args(flags).arg("/dev/stdin");
        program::filter(&mut command, encrypted, &format!("sops cannot decrypt {name}")).await.map_err(
            |error| {
                let says = |text: &str| error.details.iter().any(|line| line.contains(text));
                let hint = if says("MAC mismatch") {
                    "it has been changed since it was encrypted; change it only with `sops edit`"
                } else if says("message authentication failed") {
                    "a value has been moved, or has come from a file that was encrypted separately"
                } else {
                    "sops needs one of the file's keys, for example in SOPS_AGE_KEY_FILE"
                };
                error.hint(hint)
            },
        )
    }

    async fn command(self) -> Result<Command> {
        if program::is_in_path("sops") {
            return Ok(program::command("sops"));
        }
        program::install(&pins::SOPS, "install sops", self.tools, self.reporter).await.map(program::command)
    }
}

/// Returns the documents of a file that SOPS has encrypted. Whoever decodes the file reports any mistake in it.
pub(crate) fn encrypted_documents(file: &ManifestFile) -> Vec<Value> {
    if !sops::may_be_encrypted(&file.bytes) {
        return Vec::new();
    }
    let documents = yaml::parse(&file.name, &file.bytes, 0).unwrap_or_default();
    documents.into_iter().map(|document| document.value).filter(sops::is_encrypted).collect()
}
