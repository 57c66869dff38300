//! Chooses the Azure identity to act as. A managed identity is used only if the file asks for one.

use std::{collections::BTreeMap, sync::Arc};

use azure_core::{cloud::CustomConfiguration, credentials::TokenCredential, http::ClientOptions};
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientAssertionCredentialOptions, ClientSecretCredential,
    ClientSecretCredentialOptions, ManagedIdentityCredential, ManagedIdentityCredentialOptions,
    UserAssignedId, WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use settle_core::{
    Error, Result,
    cluster_file::aks::{AksSpec, Credentials},
};

/// The environment variable that holds the id of the Entra tenant.
pub(super) const TENANT: &str = "AZURE_TENANT_ID";
/// The environment variable that holds the id of the application or managed identity.
pub(super) const CLIENT: &str = "AZURE_CLIENT_ID";
/// The environment variable that holds the application's client secret.
const SECRET: &str = "AZURE_CLIENT_SECRET";
/// The environment variable that holds the path of a workload identity's token.
pub(super) const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";
/// The environment variables from which Azure credentials are read.
pub const VARIABLES: [&str; 4] = [TENANT, CLIENT, SECRET, TOKEN_FILE];

/// Returns the value of one of the [`VARIABLES`], unless it is unset or empty.
pub(super) fn variable(variables: &BTreeMap<String, String>, name: &str) -> Option<String> {
    variables.get(name).filter(|value| !value.is_empty()).cloned()
}

/// Returns the way to sign in that the file names. If it names none, a client secret comes first, then a
/// federated token file, and then the Azure CLI.
pub(super) fn method(spec: &AksSpec, variables: &BTreeMap<String, String>) -> Credentials {
    let implied =
        match (&spec.credentials_secret, variable(variables, SECRET), variable(variables, TOKEN_FILE)) {
            (Some(_), ..) | (_, Some(_), _) => Credentials::ClientSecret,
            (_, _, Some(_)) => Credentials::WorkloadIdentity,
            _ => Credentials::AzureCli,
        };
    spec.credentials.unwrap_or(implied)
}

/// Returns the credential that signs in by the file's [`method`].
pub(super) fn choose(
    spec: &AksSpec,
    variables: &BTreeMap<String, String>,
) -> Result<Arc<dyn TokenCredential>> {
    let given = |name: &str| variable(variables, name);
    let needed =
        |name: &str| given(name).ok_or_else(|| Error::input(format!("these Azure credentials need {name}")));
    let cloud = spec.endpoints.as_ref().map(|endpoints| {
        let mut cloud = CustomConfiguration::default();
        cloud.authority_host.clone_from(&endpoints.authority);
        Arc::new(cloud.into())
    });
    let client_options = ClientOptions { cloud, ..ClientOptions::default() };
    let credential: azure_core::Result<Arc<dyn TokenCredential>> = match method(spec, variables) {
        Credentials::ClientSecret => ClientSecretCredential::new(
            &needed(TENANT)?,
            needed(CLIENT)?,
            needed(SECRET)?.into(),
            Some(ClientSecretCredentialOptions { client_options }),
        )
        .map(|made| made as _),
        Credentials::WorkloadIdentity => {
            WorkloadIdentityCredential::new(Some(WorkloadIdentityCredentialOptions {
                credential_options: ClientAssertionCredentialOptions { client_options },
                client_id: Some(needed(CLIENT)?),
                tenant_id: Some(needed(TENANT)?),
                token_file_path: Some(needed(TOKEN_FILE)?.into()),
            }))
            .map(|made| made as _)
        }
        Credentials::AzureCli => AzureCliCredential::new(Some(AzureCliCredentialOptions {
            subscription: Some(spec.subscription.clone()),
            ..Default::default()
        }))
        .map(|made| made as _),
        Credentials::ManagedIdentity => {
            ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions {
                user_assigned_id: given(CLIENT).map(UserAssignedId::ClientId),
                client_options,
            }))
            .map(|made| made as _)
        }
    };
    credential.map_err(|error| Error::input(format!("cannot use the Azure credentials: {error}")))
}
