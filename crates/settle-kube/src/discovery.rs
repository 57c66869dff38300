//! Which kinds a cluster serves.

use std::collections::HashSet;

use serde_json::Value;
use settle_core::{GroupKind, Json, Result, kinds, text::did_you_mean};

use crate::{Client, Resource, transport::ApiRequest};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,\
                          application/json";

#[derive(Debug, Clone, Default)]
pub struct Discovery {
    /// In the server's order of preference.
    resources: Vec<Resource>,
    /// The short names of each resource, such as `deploy`.
    aliases: Vec<(String, GroupKind)>,
    /// Group and version of each APIService that does not answer. What they serve is unknown.
    unavailable: HashSet<(String, String)>,
}

#[derive(Debug)]
pub enum Lookup<'a> {
    Served(&'a Resource),
    /// Its APIService does not answer, which says nothing about its objects.
    Unavailable,
    Missing,
}

impl Discovery {
    pub async fn fetch(client: &Client) -> Result<Self> {
        let fetch = async |path: &str| {
            client.fetch(&ApiRequest { accept: AGGREGATED, ..ApiRequest::get(path) }).await
        };
        let (core, groups) = futures::try_join!(fetch("/api"), fetch("/apis"))
            .map_err(|error| error.while_trying_to(&format!("discover the API of {}", client.server())))?;
        if core["kind"] != "APIGroupDiscoveryList" {
            return Err(settle_core::Error::failed(format!(
                "{} does not serve aggregated discovery",
                client.server()
            ))
            .hint("Settle needs Kubernetes 1.27 or later"));
        }
        let mut discovery = Self::default();
        for group in core["items"].items().iter().chain(groups["items"].items()) {
            group["versions"].items().iter().for_each(|version| discovery.add(group.name(), version));
        }
        Ok(discovery)
    }

    /// Returns the discovery of a cluster that serves exactly these resources.
    pub fn serving(resources: Vec<Resource>) -> Self {
        Self { resources, ..Self::default() }
    }

    fn add(&mut self, group: &str, served: &Value) {
        let version = served["version"].text();
        if served["freshness"] == "Stale" {
            self.unavailable.insert((group.into(), version.into()));
            return;
        }
        for resource in served["resources"].items() {
            let kind = GroupKind::new(group, resource["responseKind"]["kind"].text());
            self.aliases.extend(resource["shortNames"].texts().map(|alias| (alias.to_owned(), kind.clone())));
            self.resources.push(Resource {
                kind,
                version: version.into(),
                plural: resource["resource"].text().into(),
                namespaced: resource["scope"] == "Namespaced",
            });
        }
    }

    /// The resource that kubectl would take `word` for: `deploy`, `Deployment.apps`, `deployments.v1.apps`.
    pub fn resolve(&self, word: &str) -> Option<&Resource> {
        let word = word.to_lowercase();
        let (name, home) = word.split_once('.').unwrap_or((&word, ""));
        let is_named =
            |resource: &Resource| resource.plural == name || resource.kind.kind.eq_ignore_ascii_case(name);
        let has_alias = |resource: &Resource| {
            self.aliases.iter().any(|(alias, kind)| alias == name && *kind == resource.kind)
        };
        let mut at_home = self.resources.iter().filter(|Resource { kind, version, .. }| {
            [String::new(), kind.group.clone(), format!("{version}.{}", kind.group)]
                .iter()
                .any(|known| known == home)
        });
        at_home
            .clone()
            .find(|resource| is_named(resource))
            .or_else(|| at_home.find(|resource| has_alias(resource)))
    }

    /// What a word that does not [`Self::resolve`] may have meant.
    pub fn suggest_word(&self, word: &str) -> Option<String> {
        let names: Vec<String> =
            self.resources.iter().map(|resource| resource.kind.kind.to_lowercase()).collect();
        match word {
            "all" => Some("name the kinds, such as deploy,sts,ds,jobs".into()),
            _ => did_you_mean(
                word,
                names.iter().chain(self.aliases.iter().map(|(alias, _)| alias)).map(String::as_str),
            ),
        }
    }

    /// Whether an APIService that does not answer may be the one to serve `word`.
    pub fn may_be_unavailable(&self, word: &str) -> bool {
        self.unavailable.iter().any(|(group, _)| {
            word.ends_with(&format!(".{group}")) || (!word.contains('.') && self.suggest_word(word).is_none())
        })
    }

    /// Whether a kind that is missing cannot be one whose CRD has gone, or is much like another of its group.
    pub fn is_mistyped(&self, kind: &GroupKind) -> bool {
        let in_group = self.resources.iter().filter(|resource| resource.kind.group == kind.group);
        kinds::is_built_in(kind)
            || !kind.group.contains('.')
            || did_you_mean(&kind.kind, in_group.map(|resource| resource.kind.kind.as_str())).is_some()
    }

    /// Without a version, the one that the server prefers.
    pub fn find(&self, kind: &GroupKind, version: Option<&str>) -> Lookup<'_> {
        let fits = |candidate: &str| version.is_none_or(|version| version == candidate);
        match self.resources.iter().find(|resource| resource.kind == *kind && fits(&resource.version)) {
            Some(resource) => Lookup::Served(resource),
            None if self.unavailable.iter().any(|(group, v)| *group == kind.group && fits(v)) => {
                Lookup::Unavailable
            }
            None => Lookup::Missing,
        }
    }

    pub fn resources(&self) -> &[Resource] {
        &self.resources
    }

    pub fn is_namespaced(&self, kind: &GroupKind) -> Option<bool> {
        self.resources.iter().find(|resource| resource.kind == *kind).map(|resource| resource.namespaced)
    }

    /// What a manifest with a missing kind may have meant.
    pub fn suggest(&self, kind: &GroupKind) -> Option<String> {
        let same_name = |resource: &&Resource| resource.kind.kind == kind.kind;
        let in_group = self.resources.iter().filter(|resource| resource.kind.group == kind.group);
        match in_group.clone().find(same_name).or_else(|| self.resources.iter().find(same_name)) {
            Some(other) => Some(format!("this cluster serves {} as {}", kind.kind, other.api_version())),
            None => did_you_mean(&kind.kind, in_group.map(|resource| resource.kind.kind.as_str())),
        }
    }
}
