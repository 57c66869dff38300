//! Makes the kubeconfig of a cluster that uses Microsoft Entra log in as the identity that Settle uses for Azure.
//!
//! As Azure hands it out, it runs `kubelogin` in device code mode, which waits for a person.

use std::collections::BTreeMap;

use serde_json::Value;
use settle_core::{
    Json,
    cluster_file::aks::{AksSpec, Credentials},
    yaml,
};

use super::credentials::{self, CLIENT, TENANT, TOKEN_FILE};

/// The sign-in service of the public cloud, for which `kubelogin` has no default in one of its modes.
const PUBLIC_AUTHORITY: &str = "https://login.microsoftonline.com/";

/// Returns the kubeconfig with new arguments for `kubelogin`, or `None` if it does not run that program. They hold no
/// secret, since `kubelogin` reads a client secret from the environment.
pub(super) fn convert(text: &[u8], spec: &AksSpec, variables: &BTreeMap<String, String>) -> Option<Vec<u8>> {
    let mut kubeconfig = yaml::parse("", text, 0).ok()?.pop()?.value;
    let exec = kubeconfig.pointer_mut("/users/0/user/exec").filter(|exec| exec["command"] == "kubelogin")?;
    let original: Vec<&str> = exec["args"].texts().collect();
    let arguments: Value = arguments(&original, spec, variables).into();
    exec["args"] = arguments;
    Some(kubeconfig.to_string().into())
}

/// Returns the arguments that replace the `original` ones. Azure's own client and tenant ids are those for a person's
/// login, and are not kept.
fn arguments(original: &[&str], spec: &AksSpec, variables: &BTreeMap<String, String>) -> Vec<String> {
    let kept = |flag: &'static str| {
        let value = original.iter().skip_while(|word| **word != flag).nth(1);
        (flag, value.map(|value| (*value).to_owned()))
    };
    let given = |flag: &'static str, name: &str| (flag, credentials::variable(variables, name));
    let (client, tenant) = (given("--client-id", CLIENT), given("--tenant-id", TENANT));
    let authority = spec.endpoints.as_ref().map_or(PUBLIC_AUTHORITY, |endpoints| &endpoints.authority);
    let (mode, options) = match credentials::method(spec, variables) {
        Credentials::AzureCli => ("azurecli", vec![]),
        Credentials::ClientSecret => ("spn", vec![client, tenant, kept("--environment")]),
        Credentials::WorkloadIdentity => {
            let token_file = given("--federated-token-file", TOKEN_FILE);
            (
                "workloadidentity",
                vec![client, tenant, token_file, ("--authority-host", Some(authority.into()))],
            )
        }
        Credentials::ManagedIdentity => ("msi", vec![client]),
    };
    let mut arguments: Vec<String> = ["get-token", "--login", mode].map(Into::into).into();
    for (flag, value) in [kept("--server-id")].into_iter().chain(options) {
        if let Some(value) = value {
            arguments.extend([flag.into(), value]);
        }
    }
    arguments
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    /// The other modes are tested against the double, but this one would ask the machine's metadata address.
    #[test]
    fn a_managed_identity_is_named_only_if_it_is_user_assigned() {
        let spec = json!({"subscription": "s", "resourceGroup": "g", "credentials": "managedIdentity"});
        let spec = AksSpec::deserialize(spec).unwrap();
        let original =
            ["get-token", "--server-id", "server", "--client-id", "azures", "--login", "devicecode"];
        let converted =
            |client: &str| arguments(&original, &spec, &[(CLIENT.into(), client.into())].into()).join(" ");
        assert_eq!(converted(""), "get-token --login msi --server-id server");
        assert_eq!(converted("own"), "get-token --login msi --server-id server --client-id own");
    }
}
