//! An AKS cluster that uses Microsoft Entra, with a script in place of `kubelogin`.

use std::fs;

use serde_json::{Value, json};
use settle_testbed::{Outcome, azure};

use crate::aks::{BEHIND, Cloud};

/// Like the real program, it needs other arguments and variables in each mode. It prints the file `credential` if it
/// has those, and notes the mode.
const KUBELOGIN: &str = r#"#!/bin/sh
cd "${0%/*}"
shift
while [ $# -gt 0 ]; do
  case $1 in
    --login) mode=$2 ;;
    --server-id) server=$2 ;;
    --client-id) client=$2 ;;
    --tenant-id) tenant=$2 ;;
    --authority-host) authority=$2 ;;
    --federated-token-file) file=$2 ;;
  esac
  shift 2
done
case $mode/$server/$client/$tenant in
  spn/api-server/client/tenant) [ -n "$AZURE_CLIENT_SECRET" ] ;;
  workloadidentity/api-server/client/tenant) [ -n "$authority" ] && [ -f "$file" ] ;;
  azurecli/api-server//) ;;
  *) false ;;
esac || { echo "cannot log in without a person: $mode/$server/$client/$tenant" >&2; exit 1; }
echo "$mode" >mode
read -r credential <credential
echo "$credential"
"#;

/// Gives the double a kubeconfig as Azure makes it for such a cluster, and puts `kubelogin` and `az` into `bin`.
fn use_entra(cloud: &Cloud) {
    BEHIND.kubectl("create serviceaccount entra -n default");
    BEHIND.kubectl(
        "create clusterrolebinding entra --clusterrole cluster-admin --serviceaccount default:entra",
    );
    let token = BEHIND.kubectl("create token entra -n default");
    let api_version = "client.authentication.k8s.io/v1beta1";
    let credential =
        json!({"apiVersion": api_version, "kind": "ExecCredential", "status": {"token": token.trim()}});
    let az_token =
        json!({"accessToken": azure::TOKEN, "expires_on": 4_000_000_000_u64, "tokenType": "Bearer"});
    cloud.sandbox.write("bin/credential", format!("{credential}\n"));
    cloud.sandbox.write("bin/kubelogin", KUBELOGIN);
    cloud.sandbox.write("bin/az", format!("#!/bin/sh\necho '{az_token}'"));
    cloud.sandbox.shell("chmod +x bin/az bin/kubelogin");

    let arguments = "get-token --environment AzurePublicCloud --server-id api-server --client-id for-people \
                     --tenant-id of-the-cluster --login devicecode";
    let arguments: Vec<&str> = arguments.split(' ').collect();
    let mut kubeconfig: Value = serde_json::from_str(&BEHIND.kubectl("config view --raw -o json")).unwrap();
    kubeconfig["users"][0]["user"] =
        json!({"exec": {"apiVersion": api_version, "command": "kubelogin", "args": arguments}});
    cloud.azure.state().kubeconfig = kubeconfig.to_string().into();
}

#[test]
fn kubelogin_logs_in_as_the_identity_that_settle_uses() {
    let cloud = Cloud::new(false);
    use_entra(&cloud);
    cloud.file("", "pools: [{name: system}]");
    let federated = cloud.sandbox.write("federated", azure::SECRET);
    for (mode, secret, token_file) in [
        ("spn", azure::SECRET, ""),
        ("workloadidentity", "", federated.to_str().unwrap()),
        ("azurecli", "", ""),
    ] {
        let mut up = cloud.azure.command(&cloud.sandbox, "up -f cloud.yaml");
        up.env("PATH", cloud.sandbox.path("bin"));
        up.envs([("AZURE_CLIENT_SECRET", secret), ("AZURE_FEDERATED_TOKEN_FILE", token_file)]);
        Outcome::of(&mut up).exits(0).says("nodes 5/");
        assert_eq!(fs::read_to_string(cloud.sandbox.path("bin/mode")).unwrap().trim(), mode);
        let stored = fs::read_to_string(cloud.sandbox.state_dir("cloud").join("kubeconfig")).unwrap();
        assert!(!stored.contains(azure::SECRET) && !stored.contains(azure::TOKEN));
    }
}
