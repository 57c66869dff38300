//! Finds out which kinds a cluster serves, and which of them a word on the command line means.

use std::collections::HashSet;

use kube::core::discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList, APIVersionDiscovery};
use serde_json::Value;
use settle_core::{Error, GroupKind, Result, desired::drop_nulls, kinds, text::did_you_mean};

use crate::{client::Client, request::ApiRequest, resource::Resource};

/// The kinds that a cluster served at one moment.
#[derive(Debug, Clone, Default)]
pub struct Discovery {
    /// Every served version of every kind, in the server's order of preference.
    resources: Vec<Resource>,
    /// Each subresource, with a plural such as `deployments/scale` and the kind that it answers with.
    subresources: Vec<Resource>,
    /// Each short name, such as `deploy`, with the kind that it stands for.
    short_names: Vec<(String, GroupKind)>,
    /// Each category, such as `all`, with one of the kinds that it stands for.
    categories: Vec<(String, GroupKind)>,
    /// The kinds whose objects can be listed and deleted, as opposed to reviews and metrics.
    deletable: HashSet<GroupKind>,
    /// The group and version of each APIService that does not answer. What they serve is unknown.
    unavailable: HashSet<(String, String)>,
}

/// The result of looking for a kind.
#[derive(Debug)]
pub enum Lookup<'a> {
    Served(&'a Resource),
    /// The kind's APIService does not answer, so its objects may well exist.
    Unavailable,
    Missing,
}

impl Discovery {
    /// Reads the cluster's two aggregated discovery documents. It waits while the server is starting, because that
    /// leaves out the kinds of CRDs, whose objects would then seem to be gone.
    pub async fn fetch(client: &Client) -> Result<Self> {
        let server = client.server();
        let requests =
            ["/api", "/apis"].map(|path| ApiRequest::get(path).accepting(ACCEPT_AGGREGATED_DISCOVERY_V2));
        let documents = client
            .fetch_once_started(&requests)
            .await
            .map_err(|error| error.while_trying_to(&format!("discover the API of {server}")))?;
        if documents[0]["kind"] != "APIGroupDiscoveryList" {
            return Err(Error::failed(format!("{server} does not serve aggregated discovery"))
                .hint("Settle needs Kubernetes 1.27 or later"));
        }
        Self::from_documents(documents)
            .map_err(|error| Error::failed(format!("cannot read the API discovery of {server}: {error}")))
    }

    /// Returns the discovery of a cluster that serves exactly these resources.
    pub fn serving(resources: Vec<Resource>) -> Self {
        Self { resources, ..Self::default() }
    }

    fn from_documents(documents: impl IntoIterator<Item = Value>) -> serde_json::Result<Self> {
        let mut discovery = Self::default();
        for mut document in documents {
            // The server writes some empty lists as `null`, which `kube`'s types do not accept.
            drop_nulls(&mut document);
            let list: APIGroupDiscoveryList = serde_json::from_value(document)?;
            for group in list.items {
                let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
                for version in group.versions {
                    discovery.add(&name, version);
                }
            }
        }
        Ok(discovery)
    }

    fn add(&mut self, group: &str, served: APIVersionDiscovery) {
        let version = served.version.unwrap_or_default();
        if served.freshness.as_deref() == Some("Stale") {
            self.unavailable.insert((group.into(), version));
            return;
        }
        for resource in served.resources {
            let kind_name = resource.response_kind.and_then(|response| response.kind).unwrap_or_default();
            let kind = GroupKind::new(group, &kind_name);
            if ["list", "delete"].iter().all(|verb| resource.verbs.iter().any(|served| served == verb)) {
                self.deletable.insert(kind.clone());
            }
            self.short_names.extend(resource.short_names.into_iter().map(|name| (name, kind.clone())));
            self.categories.extend(resource.categories.into_iter().map(|name| (name, kind.clone())));
            let parent = Resource {
                kind,
                version: version.clone(),
                plural: resource.resource.unwrap_or_default(),
                namespaced: resource.scope.as_deref() == Some("Namespaced"),
            };
            self.subresources.extend(resource.subresources.into_iter().filter_map(|subresource| {
                Some(Resource {
                    kind: GroupKind::new(group, subresource.response_kind?.kind?),
                    plural: format!("{}/{}", parent.plural, subresource.subresource?),
                    ..parent.clone()
                })
            }));
            self.resources.push(parent);
        }
    }

    pub fn resources(&self) -> &[Resource] {
        &self.resources
    }

    pub fn subresources(&self) -> &[Resource] {
        &self.subresources
    }

    /// Returns the preferred version of each kind whose objects can be listed and deleted.
    pub fn deletable_resources(&self) -> Vec<&Resource> {
        let mut left: HashSet<&GroupKind> = self.deletable.iter().collect();
        self.resources.iter().filter(|resource| left.remove(&resource.kind)).collect()
    }

    /// Looks for a version of a kind, or for the version that the server prefers if none is given.
    pub fn find(&self, kind: &GroupKind, version: Option<&str>) -> Lookup<'_> {
        let fits = |candidate: &str| version.is_none_or(|version| version == candidate);
        if let Some(resource) =
            self.resources.iter().find(|resource| resource.kind == *kind && fits(&resource.version))
        {
            Lookup::Served(resource)
        } else if self.unavailable.iter().any(|(group, version)| *group == kind.group && fits(version)) {
            Lookup::Unavailable
        } else {
            Lookup::Missing
        }
    }

    /// Says whether objects of a kind live in namespaces, or returns `None` if the cluster does not serve the kind.
    pub fn is_namespaced(&self, kind: &GroupKind) -> Option<bool> {
        self.resources.iter().find(|resource| resource.kind == *kind).map(|resource| resource.namespaced)
    }

    /// Returns the resource that kubectl would take `word` for, as in `deploy`, `Deployment.apps` or
    /// `deployments.v1.apps`.
    pub fn resolve(&self, word: &str) -> Option<&Resource> {
        let word = word.to_lowercase();
        let (name, qualifier) = word.split_once('.').unwrap_or((&word, ""));
        let candidates = self.resources.iter().filter(|Resource { kind, version, .. }| {
            qualifier.is_empty()
                || qualifier == kind.group
                || qualifier == format!("{version}.{}", kind.group)
        });
        let has_name =
            |resource: &&Resource| resource.plural == name || resource.kind.kind.eq_ignore_ascii_case(name);
        let has_short_name = |resource: &&Resource| {
            self.short_names.iter().any(|(short_name, kind)| short_name == name && *kind == resource.kind)
        };
        candidates.clone().find(has_name).or_else(|| candidates.clone().find(has_short_name))
    }

    /// Returns the preferred version of each kind in the category `word`. That is none if the word names a kind.
    pub fn in_category(&self, word: &str) -> Vec<&Resource> {
        let members =
            self.categories.iter().filter(|(category, _)| category == word && self.resolve(word).is_none());
        let mut left: HashSet<&GroupKind> = members.map(|(_, kind)| kind).collect();
        self.resources.iter().filter(|resource| left.remove(&resource.kind)).collect()
    }

    /// Returns a hint for a word that does not [`Self::resolve`], such as the kind that it nearly spells.
    pub fn suggest_word(&self, word: &str) -> Option<String> {
        let kinds: Vec<String> =
            self.resources.iter().map(|resource| resource.kind.kind.to_lowercase()).collect();
        let short_names = self.short_names.iter().map(|(short_name, _)| short_name);
        did_you_mean(word, kinds.iter().chain(short_names).map(String::as_str))
    }

    /// Returns a hint for a manifest whose kind is missing, such as the API version under which the kind is served.
    pub fn suggest(&self, kind: &GroupKind) -> Option<String> {
        let has_same_name = |resource: &&Resource| resource.kind.kind == kind.kind;
        let namesake =
            self.in_group(&kind.group).find(has_same_name).or(self.resources.iter().find(has_same_name));
        match namesake {
            Some(other) => Some(format!("this cluster serves {} as {}", kind.kind, other.api_version())),
            None => self.similar_kind_in_group(kind),
        }
    }

    /// Returns true if a word that does not [`Self::resolve`] could name a kind of an APIService that does not answer.
    pub fn may_be_unavailable(&self, word: &str) -> bool {
        if word.contains('.') {
            self.unavailable.iter().any(|(group, _)| word.ends_with(&format!(".{group}")))
        } else {
            !self.unavailable.is_empty() && self.suggest_word(word).is_none()
        }
    }

    /// Returns true if a missing kind is more likely to be a typing mistake than a kind whose CRD has been deleted. That
    /// is so if no CRD could have its group, or if the group has another kind with nearly the same name.
    pub fn is_mistyped(&self, kind: &GroupKind) -> bool {
        kinds::is_built_in(kind) || !kind.group.contains('.') || self.similar_kind_in_group(kind).is_some()
    }

    fn similar_kind_in_group(&self, kind: &GroupKind) -> Option<String> {
        did_you_mean(&kind.kind, self.in_group(&kind.group).map(|resource| resource.kind.kind.as_str()))
    }

    fn in_group<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Resource> + Clone {
        self.resources.iter().filter(move |resource| resource.kind.group == group)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_aggregated_api_that_lists_no_verbs_does_not_hide_the_others() {
        let group = |name, resource| json!({"metadata": {"name": name}, "versions": [{"version": "v1", "resources": [resource]}]});
        let items = [
            group("custom.metrics.k8s.io", json!({"resource": "pods", "responseKind": {}, "verbs": null})),
            group("apps", json!({"resource": "deployments", "responseKind": {"kind": "Deployment"}})),
        ];
        let discovery = Discovery::from_documents([json!({"items": items})]).unwrap();
        assert_eq!(discovery.resolve("deployment").unwrap().api_version(), "apps/v1");
    }
}
