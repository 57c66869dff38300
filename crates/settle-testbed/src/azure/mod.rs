//! A test double of Azure's sign-in service and Resource Manager, on loopback, for one resource group and one
//! AKS cluster.
//!
//! It is built from the documented contract, and has never been compared with Azure itself. It has no clock:
//! an operation ends after a few reads.

mod answer;
mod monitor;
mod resources;

use std::{
    collections::VecDeque,
    process::Command,
    sync::{Arc, Mutex, MutexGuard},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use self::answer::Answer;
pub use self::{monitor::Monitor, resources::Resources};
use crate::{Identity, Sandbox, eventually, web, web::Request};

/// The subscription id that [`Azure::provider`] puts into cluster files.
pub const SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000000";
/// The only client secret with which signing in succeeds.
pub const SECRET: &str = "the-client-secret";
/// The access token that the double hands out, and then requires.
pub const TOKEN: &str = "the-access-token";

/// Everything that the double knows. Tests read it to make assertions, and change it to inject faults.
#[derive(Default)]
pub struct State {
    pub resources: Resources,
    /// The method, path and body of each request that the Resource Manager has received.
    pub requests: Vec<(String, String, Value)>,
    /// Status codes and bodies to answer with instead of the real ones, in order. Each is used for the next
    /// request whose method and last path segment, joined by a space, start with its text.
    pub faults: VecDeque<(&'static str, u16, Value)>,
    /// The number of a request that is carried out but gets no answer until this field is cleared.
    pub halts_at: Option<usize>,
    /// Another server's URL to put into poll URLs and next links, in place of the double's own.
    pub detour: Option<String>,
    url: String,
    /// The kubeconfig that the double hands out for the cluster.
    pub kubeconfig: Vec<u8>,
}

/// A running double of Azure.
pub struct Azure {
    state: Arc<Mutex<State>>,
    /// The server's certificate in PEM, which a client has to trust.
    pub certificate: String,
    pub url: String,
}

impl Azure {
    /// Starts the double. Wherever the contract allows two readings, `is_harsh` chooses the one that is
    /// harder on a client.
    pub fn start(kubeconfig: Vec<u8>, is_harsh: bool, identity: &Identity) -> Self {
        let state = Arc::new(Mutex::new(State {
            resources: Resources::new(is_harsh),
            kubeconfig,
            ..State::default()
        }));
        let shared = state.clone();
        let url = web::serve_as(Some(identity), move |request| {
            let response = shared.lock().unwrap().answer(&request);
            eventually("the double may answer", || (!shared.lock().unwrap().is_halted()).then_some(()));
            response
        });
        state.lock().unwrap().url.clone_from(&url);
        Self { state, certificate: identity.certificate.clone(), url }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Returns the `provider` field of a cluster file that uses this double. `more` holds extra fields for
    /// `aks`.
    pub fn provider(&self, more: &str) -> String {
        format!(
            "provider: {{aks: {{subscription: {SUBSCRIPTION}, resourceGroup: rg, location: westus3, \
             endpoints: {{management: '{0}', authority: '{0}'}}, {more}}}}}",
            self.url
        )
    }

    /// Returns a `settle` command that trusts this double's certificate and has a client secret for it.
    pub fn command(&self, sandbox: &Sandbox, arguments: &str) -> Command {
        let mut command = sandbox.command(arguments);
        command.env("SSL_CERT_FILE", sandbox.write("azure.pem", &self.certificate));
        command.envs([
            ("AZURE_TENANT_ID", "tenant"),
            ("AZURE_CLIENT_ID", "client"),
            ("AZURE_CLIENT_SECRET", SECRET),
        ]);
        command
    }
}

impl State {
    /// Returns true if the request named by `halts_at` has arrived and is being kept waiting.
    pub fn is_halted(&self) -> bool {
        self.halts_at == Some(self.requests.len())
    }

    /// Returns how many of the requests so far were writes.
    pub fn writes(&self) -> usize {
        self.requests
            .iter()
            .filter(|(method, ..)| ["PUT", "DELETE", "PATCH"].contains(&method.as_str()))
            .count()
    }

    /// Returns the raw HTTP response to any request.
    fn answer(&mut self, request: &Request) -> Vec<u8> {
        let Answer { code, body, operation } = if request.path.ends_with("/oauth2/v2.0/token") {
            sign_in(request)
        } else {
            self.manage(request)
        };
        let poll = operation.map(|number| {
            format!(
                "{}/operations/{number}?api-version=2016-03-30&s=signature",
                self.detour.as_ref().unwrap_or(&self.url)
            )
        });
        let mut headers = Vec::new();
        if let Some(url) = &poll {
            headers.push(("Azure-AsyncOperation", url.as_str()));
        }
        if code == 429 {
            headers.push(("Retry-After", "1"));
        }
        web::response_with(&format!("{code} Status"), &headers, body.to_string().as_bytes())
    }

    /// Records and answers a request to the Resource Manager.
    fn manage(&mut self, request: &Request) -> Answer {
        let (path, query) = request.path.split_once('?').unwrap();
        let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
        self.requests.push((request.method.clone(), request.path.clone(), body.clone()));
        assert!(query.contains("api-version="));
        if request.header("authorization") != Some(&format!("Bearer {TOKEN}")) {
            return Answer::wrapped(401, "InvalidAuthenticationToken");
        }
        let short = format!("{} {}", request.method, path.rsplit('/').next().unwrap());
        if let Some((_, code, body)) = self.faults.pop_front_if(|(start, ..)| short.starts_with(*start)) {
            return Answer::new(code, body);
        }
        if short.starts_with("POST listCluster") && !self.resources.cluster.is_null() {
            let kubeconfig =
                json!({"name": "clusterUser", "value": BASE64_STANDARD.encode(&self.kubeconfig)});
            return Answer::new(200, json!({"kubeconfigs": [kubeconfig]}));
        }
        let mut answer = self.resources.answer(request, path, body);
        // The harsh double lists pools in pages: an empty one first, and then one for each pool.
        if let ("GET agentPools", Some(pools)) = (short.as_str(), answer.body["value"].as_array()) {
            let page: usize = query.split_once("page=").map_or(0, |(_, page)| page.parse().unwrap());
            let next = (page < pools.len()).then(|| {
                format!(
                    "{}{path}?api-version=2025-08-01&page={}",
                    self.detour.as_ref().unwrap_or(&self.url),
                    page + 1
                )
            });
            if self.resources.is_harsh {
                let pool = page.checked_sub(1).and_then(|index| pools.get(index));
                answer.body = json!({"value": Vec::from_iter(pool), "nextLink": next});
            }
        }
        answer
    }
}

/// Answers a request for a token, which succeeds if [`SECRET`] is its client secret or client assertion.
fn sign_in(request: &Request) -> Answer {
    let has_secret = |field: &&str| request.body.contains(&format!("{field}={SECRET}"));
    if ["client_secret", "client_assertion"].iter().any(has_secret) {
        let token = json!({
            "access_token": TOKEN,
            "expires_in": 3600,
            "ext_expires_in": 3600,
            "token_type": "Bearer",
        });
        Answer::new(200, token)
    } else {
        let description = "AADSTS7000215: Invalid client secret provided.";
        Answer::new(401, json!({"error": "invalid_client", "error_description": description}))
    }
}
