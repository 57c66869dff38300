//! A double of Azure's sign-in and Resource Manager, on loopback, for one resource group and one AKS cluster.
//!
//! It is made from the documented contract, and has never been compared with Azure itself. Time passes in it by
//! reads: an operation ends after a few of them.

mod resources;

use std::{
    collections::VecDeque,
    process::Command,
    sync::{Arc, Mutex, MutexGuard},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

pub use self::resources::Resources;
use crate::{Identity, Sandbox, eventually, web, web::Request};

pub const SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000000";
pub const SECRET: &str = "the-client-secret";
pub const TOKEN: &str = "the-access-token";

#[derive(Default)]
pub struct State {
    pub resources: Resources,
    /// Each request to the Resource Manager: method, path and body.
    pub requests: Vec<(String, String, Value)>,
    /// Answers to give instead of the real ones, each to the next request that starts with `METHOD last-segment`.
    pub faults: VecDeque<(&'static str, u16, Value)>,
    /// The number of the request that is carried out, and then gets no answer until this is cleared.
    pub halts_at: Option<usize>,
    /// Where poll URLs and next links point, if not here.
    pub detour: Option<String>,
    url: String,
    kubeconfig: Vec<u8>,
}

pub struct Azure {
    state: Arc<Mutex<State>>,
    pub certificate: String,
    pub url: String,
}

pub(crate) struct Answer {
    code: u16,
    body: Value,
    operation: Option<usize>,
}

impl Azure {
    /// `is_harsh` chooses between the two readings of each point that the contract leaves unverified.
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

    /// The provider's part of a cluster file, with `more` fields.
    pub fn provider(&self, more: &str) -> String {
        format!(
            "provider: {{aks: {{subscription: {SUBSCRIPTION}, resourceGroup: rg, location: westus3, endpoints: {{management: '{0}', authority: '{0}'}}, {more}}}}}",
            self.url
        )
    }

    /// A `settle` that trusts this double, and has a client secret for it.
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
    pub fn is_halted(&self) -> bool {
        self.halts_at == Some(self.requests.len())
    }

    pub fn writes(&self) -> usize {
        self.requests
            .iter()
            .filter(|(method, ..)| ["PUT", "DELETE", "PATCH"].contains(&method.as_str()))
            .count()
    }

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
        let headers: Vec<_> = poll
            .iter()
            .map(|url| ("Azure-AsyncOperation", url.as_str()))
            .chain((code == 429).then_some(("Retry-After", "1")))
            .collect();
        web::response_with(&format!("{code} Status"), &headers, body.to_string().as_bytes())
    }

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
            return Answer::new(
                200,
                json!({"kubeconfigs": [{"name": "clusterUser", "value": BASE64_STANDARD.encode(&self.kubeconfig)}]}),
            );
        }
        let mut answer = self.resources.answer(request, path, body);
        // One pool a page, after a page of none.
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
                answer.body = json!({"value": Vec::from_iter(page.checked_sub(1).and_then(|index| pools.get(index))), "nextLink": next});
            }
        }
        answer
    }
}

fn sign_in(request: &Request) -> Answer {
    match ["client_secret", "client_assertion"]
        .iter()
        .any(|field| request.body.contains(&format!("{field}={SECRET}")))
    {
        true => Answer::new(
            200,
            json!({"access_token": TOKEN, "expires_in": 3600, "ext_expires_in": 3600, "token_type": "Bearer"}),
        ),
        false => Answer::new(
            401,
            json!({"error": "invalid_client", "error_description": "AADSTS7000215: Invalid client secret provided."}),
        ),
    }
}

impl Answer {
    fn new(code: u16, body: Value) -> Self {
        Self { code, body, operation: None }
    }

    /// As the AKS service refuses.
    fn bare(code: u16, name: &str) -> Self {
        Self::new(
            code,
            json!({"code": name, "message": "The double refuses this.", "details": null, "subcode": ""}),
        )
    }

    /// As the Resource Manager does.
    fn wrapped(code: u16, name: &str) -> Self {
        Self::new(code, json!({"error": Self::bare(code, name).body}))
    }
}
