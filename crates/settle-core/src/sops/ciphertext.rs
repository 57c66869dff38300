//! Recognises values that are still encrypted with SOPS. Applying one would replace a working password with its
//! ciphertext.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{Error, Json, Result};

const CIPHERTEXT_START: &str = "ENC[AES256_GCM,";
/// What the first 15 bytes of ciphertext are in base64, as it stands in a Secret's `data`.
const ENCODED_START: &str = "RU5DW0FFUzI1Nl9HQ00s";

/// Returns false for a file that certainly has nothing to decrypt, without parsing it.
pub fn may_be_encrypted(bytes: &[u8]) -> bool {
    // Leaving out the zero bytes turns UTF-16 into something that can be searched too.
    let text = String::from_utf8_lossy(bytes);
    text.contains(CIPHERTEXT_START)
        || (text.contains('\0') && text.replace('\0', "").contains(CIPHERTEXT_START))
}

/// Returns true if SOPS has encrypted this document, and it is not one that an operator decrypts inside the cluster.
pub fn is_encrypted(document: &Value) -> bool {
    document["sops"]["mac"].is_string() && document["kind"] != "SopsSecret"
}

/// Returns an encrypted document with every other value made empty. SOPS would refuse a value that was added in plain text.
pub fn only_ciphertext(document: &Value) -> Value {
    fn blank(value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(blank).collect(),
            Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), blank(field))).collect(),
            _ if is_encrypted_value(value) => value.clone(),
            _ => "".into(),
        }
    }
    let mut blanked = blank(document);
    blanked["sops"] = document["sops"].clone();
    blanked
}

pub(super) fn is_encrypted_value(value: &Value) -> bool {
    value.text().starts_with(CIPHERTEXT_START)
}

/// Fails if any text within `value` is ciphertext. A whole encrypted file that is embedded as text passes, and so does a
/// SopsSecret, since both are decrypted inside the cluster.
pub fn refuse_ciphertext(value: &Value) -> Result<()> {
    match find(value) {
        None => Ok(()),
        Some(path) => Err(Error::input(format!("`{}` is encrypted with SOPS", path.trim_start_matches('.')))
            .hint("Settle decrypts only manifests and values files that still have their `sops` section")),
    }
}

/// Fails if a Secret that kustomize has built holds a whole encrypted file. Flux would have decrypted that file for the
/// `secretGenerator`, so its author hardly means the ciphertext.
pub fn refuse_generated_ciphertext(object: &Value) -> Result<()> {
    let is_encrypted_file =
        |value: &Value| decode(value.text()).is_some_and(|bytes| may_be_encrypted(&bytes));
    match object["data"].fields().find(|(_, value)| object["kind"] == "Secret" && is_encrypted_file(value)) {
        None => Ok(()),
        Some((key, _)) => {
            Err(Error::input(format!("`{key}` of the Secret {} is encrypted with SOPS", object.name())).hint(
                "the files of a `secretGenerator` are not decrypted; encrypt a Secret among the `resources`",
            ))
        }
    }
}

/// Returns the path of the first ciphertext, with a dot before each key.
fn find(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => is_ciphertext(text).then(String::new),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| Some(format!("[{index}]{}", find(item)?)))
        }
        _ if value["kind"] == "SopsSecret" => None,
        _ => value.fields().find_map(|(key, field)| Some(format!(".{key}{}", find(field)?))),
    }
}

fn is_ciphertext(text: &str) -> bool {
    let is_plain = |text: &str| text.starts_with(CIPHERTEXT_START) && text.trim_end().ends_with(']');
    is_plain(text)
        || (text.starts_with(ENCODED_START)
            && decode(text).is_some_and(|bytes| is_plain(&String::from_utf8_lossy(&bytes))))
}

/// Decodes a value of a Secret's `data`. As for the API server, line breaks in it do not count.
fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ciphertext_is_refused_unless_the_cluster_decrypts_it() {
        let cipher = "ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]";
        assert_eq!(find(&json!({"users": [{"password": cipher}]})).unwrap(), ".users[0].password");
        assert_eq!(find(&json!({"data": {"key": BASE64_STANDARD.encode(cipher)}})).unwrap(), ".data.key");
        let mut wrapped = BASE64_STANDARD.encode(cipher);
        wrapped.insert(40, '\n');
        assert_eq!(find(&json!({"data": {"key": wrapped}})).unwrap(), ".data.key");
        assert_eq!(find(&json!({"data": {"file": format!("password: {cipher}\n")}})), None);
        assert_eq!(find(&json!({"kind": "SopsSecret", "spec": {"password": cipher}})), None);
    }
}
