//! The names of the addon's objects, labels and paths.

use crate::{ObjectId, admission};

/// The name of the addon's namespace, of its webhook configuration, and of the Secret that holds the files.
pub const NAME: &str = "settle-credentials";

/// The Secret that holds the environment variables.
pub const ENV_SECRET: &str = "settle-credentials-env";

/// The Secret that holds the registry's token.
pub const PULL_SECRET: &str = "settle-credentials-registry";

/// All the Secrets that the injector may keep in a namespace.
pub const SECRETS: [&str; 3] = [NAME, ENV_SECRET, PULL_SECRET];

/// The key of the annotation on a pod that was given credentials, and of the label on the injector's Secrets.
pub const INJECTED_KEY: &str = "kubesettle.dev/credentials";

/// The label that keeps a pod, or a whole namespace, from getting credentials.
pub const SKIP_LABEL: &str = "kubesettle.dev/skip-credentials";

/// The suffix of the name of each of the addon's webhooks.
pub const WEBHOOK_DOMAIN: &str = ".credentials.kubesettle.dev";

/// The DNS name of the injector when it runs in a pod.
pub const SERVICE_HOST: &str = "injector.settle-credentials.svc";

/// The folder in which containers find the files.
pub(super) const FOLDER: &str = "/var/run/secrets/kubesettle.dev";

/// The variables from which Google's libraries and tools, old and new, read the project.
pub(super) const GOOGLE_PROJECT_VARIABLES: [&str; 4] =
    ["GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "GCP_PROJECT", "CLOUDSDK_CORE_PROJECT"];

/// A further variable for the project, which minikube's gcp-auth addon sets.
pub(super) const PROJECT_ID: &str = "PROJECT_ID";

/// Returns the ID of the addon's MutatingWebhookConfiguration.
pub fn configuration_id() -> ObjectId {
    ObjectId::new(admission::MUTATING.0, admission::MUTATING.1, "", NAME)
}
