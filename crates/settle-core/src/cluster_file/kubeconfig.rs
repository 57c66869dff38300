//! Checks a kubeconfig that the operator is given in a Secret, so that it cannot use the operator's files or
//! run programs.

use serde_json::{Value, json};

use super::confinement::forbidden;
use crate::{Error, Json, Result, yaml};

/// The fields that a kubeconfig's cluster may have. None of them names a file.
const ALLOWED_FOR_CLUSTER: [&str; 5] =
    ["server", "certificate-authority-data", "tls-server-name", "insecure-skip-tls-verify", "proxy-url"];
/// The fields that a kubeconfig's user may have. None of them names a file or a program.
const ALLOWED_FOR_USER: [&str; 5] =
    ["token", "client-certificate-data", "client-key-data", "as", "as-groups"];
/// Fields that are harmless and not needed, and so are dropped without an error.
const DROPPED: [&str; 2] = ["extensions", "disable-compression"];

/// Returns a kubeconfig with only the current context of an untrusted one. It fails if that context names a
/// file or runs a program.
pub fn self_contained_kubeconfig(bytes: &[u8]) -> Result<Value> {
    let document = yaml::parse("", bytes, 0).ok().and_then(|mut documents| documents.pop());
    let untrusted = document.map(|document| document.value).unwrap_or_default();
    let context = entry(&untrusted, "context", &untrusted["current-context"]);
    let cluster = allowed_fields(entry(&untrusted, "cluster", &context["cluster"]), &ALLOWED_FOR_CLUSTER)?;
    let user = allowed_fields(entry(&untrusted, "user", &context["user"]), &ALLOWED_FOR_USER)?;
    if !cluster["server"].text().starts_with("https://") {
        return Err(Error::input("the kubeconfig has no current context with an https server"));
    }
    Ok(single_context_kubeconfig("c", &cluster, &user))
}

/// Returns a kubeconfig with one context, one cluster and one user, which all have this `name`.
pub fn single_context_kubeconfig(name: &str, cluster: &Value, user: &Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    })
}

/// Returns the `context`, `cluster` or `user` with this name, or null if there is none.
fn entry<'a>(kubeconfig: &'a Value, kind: &str, name: &Value) -> &'a Value {
    let entries = kubeconfig[format!("{kind}s")].items();
    entries.iter().find(|entry| entry["name"] == *name).map_or(&Value::Null, |entry| &entry[kind])
}

/// Copies the fields of a cluster or a user, and fails at the first that is not allowed.
fn allowed_fields(entry: &Value, allowed: &[&str]) -> Result<Value> {
    let mut fields = json!({});
    for (key, value) in entry.fields() {
        if value.is_null() || DROPPED.contains(&key.as_str()) {
            continue;
        }
        if !allowed.contains(&key.as_str()) {
            let hint = "embed its certificates, and give it a token or a client certificate";
            return Err(forbidden(&format!("a kubeconfig with `{key}`"), hint));
        }
        fields[key] = value.clone();
    }
    Ok(fields)
}
