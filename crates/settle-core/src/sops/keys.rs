//! Turns the keys that a file was encrypted for into a rule with which `sops` encrypts another for the same keys.

use serde_json::{Map, Value, json};

use crate::Json;

/// Returns an entry for `creation_rules` in `.sops.yaml`, given the `sops` section of an encrypted file. It holds only the
/// public names of keys.
pub(super) fn creation_rule(metadata: &Value) -> Value {
    let groups = match metadata["key_groups"].items() {
        [] => std::slice::from_ref(metadata),
        groups => groups,
    };
    json!({
        "key_groups": groups.iter().map(key_group).collect::<Vec<Value>>(),
        "shamir_threshold": metadata["shamir_threshold"].int(),
    })
}

fn key_group(group: &Value) -> Value {
    let each = |kind: &str, convert: fn(&Value) -> Value| -> Value {
        group[kind].items().iter().map(convert).collect()
    };
    let mut keys = Map::new();
    for (kind, converted) in [
        ("age", each("age", |key| key["recipient"].clone())),
        ("pgp", each("pgp", |key| key["fp"].clone())),
        (
            "kms",
            each(
                "kms",
                |key| json!({"arn": key["arn"], "role": key["role"], "context": key["context"], "aws_profile": key["aws_profile"]}),
            ),
        ),
        ("gcp_kms", each("gcp_kms", |key| json!({"resource_id": key["resource_id"]}))),
        (
            "azure_keyvault",
            each(
                "azure_kv",
                |key| json!({"vaultUrl": key["vault_url"], "key": key["name"], "version": key["version"]}),
            ),
        ),
        ("hc_vault", each("hc_vault", vault_url)),
    ] {
        if !converted.items().is_empty() {
            keys.insert(kind.into(), converted);
        }
    }
    keys.into()
}

fn vault_url(key: &Value) -> Value {
    let [address, engine, name] = ["vault_address", "engine_path", "key_name"].map(|field| key[field].text());
    format!("{address}/v1/{engine}/keys/{name}").into()
}
