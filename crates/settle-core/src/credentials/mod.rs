//! The built-in addon that gives pods a developer's cloud credentials.
//!
//! The cluster file's [`Spec`], with the files that it names, becomes the [`Settings`]. From those come the
//! addon's own [`objects()`], the Secrets that the injector keeps in each namespace, and the [`patch()`] for
//! each pod.

mod names;
mod objects;
mod patch;
mod settings;
mod spec;

pub use self::{
    names::{
        ENV_SECRET, INJECTED_KEY, NAME, PULL_SECRET, SECRETS, SERVICE_HOST, SKIP_LABEL, WEBHOOK_DOMAIN,
        configuration_id,
    },
    objects::{Host, deployment_id, objects},
    patch::{patch, pull_secrets},
    settings::{Registry, Settings, TokenSource},
    spec::{Developer, Spec},
};

#[cfg(test)]
mod tests;
