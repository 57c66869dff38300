//! The requests that write to the API server.

use http::Method;
use serde_json::{Value, json};
use settle_core::{Json, kinds, ownership::FIELD_MANAGER, prune::User, role::Right};

use super::{Client, response::Written};
use crate::{error::ApiError, request::ApiRequest, resource::Resource};

const APPLY_PATCH: &str = "application/apply-patch+yaml";
const MERGE_PATCH: &str = "application/merge-patch+json";
const STRATEGIC_MERGE_PATCH: &str = "application/strategic-merge-patch+json";

impl Client {
    pub async fn create(&self, resource: &Resource, object: &Value) -> Result<Written, ApiError> {
        let path = resource.path(object.namespace(), "");
        self.write(request(Method::POST, resource, path, object)).await
    }

    /// Creates a Secret, or replaces it if it has a UID, and returns it.
    pub(crate) async fn store_secret(&self, secret: &Value) -> Result<Value, ApiError> {
        let secrets = Resource::v1(kinds::SECRET);
        let written = match secret.uid() {
            "" => self.create(&secrets, secret).await,
            _ => self.replace(&secrets, secret).await,
        };
        match written {
            // The write may have landed and lost its answer, so that the retry has met a conflict.
            Err(error) if error.code() == Some(409) => {
                let live = self.get(&secrets, secret.namespace(), secret.name()).await.ok().flatten();
                live.filter(|live| live["data"] == secret["data"]).ok_or(error)
            }
            written => Ok(written?.object),
        }
    }

    /// Replaces an object, which fails if it has changed since it was read.
    pub(crate) async fn replace(&self, resource: &Resource, object: &Value) -> Result<Written, ApiError> {
        self.write(request(Method::PUT, resource, path_of(resource, object), object)).await
    }

    /// Makes a server-side apply, and takes over any of the object's fields that other managers own.
    pub async fn apply(&self, resource: &Resource, object: &Value) -> Result<Written, ApiError> {
        self.write(apply_request(resource, object)).await
    }

    /// Returns what [`Self::apply`] would make of the object, and stores nothing.
    pub(crate) async fn dry_run_apply(
        &self,
        resource: &Resource,
        object: &Value,
    ) -> Result<Written, ApiError> {
        let mut request = apply_request(resource, object);
        request.path.push_str("&dryRun=All");
        self.write(request).await
    }

    /// Sends a JSON merge patch, which fails if `live` has been replaced by another object of the same name. If the patch
    /// has a `resourceVersion`, it also fails if the object has changed at all.
    pub async fn patch(
        &self,
        resource: &Resource,
        live: &Value,
        mut patch: Value,
    ) -> Result<Written, ApiError> {
        patch["metadata"]["uid"] = live.uid().into();
        let path = format!("{}?fieldManager={FIELD_MANAGER}-patch", path_of(resource, live));
        self.write(request(Method::PATCH, resource, path, &patch).with_content_type(MERGE_PATCH)).await
    }

    /// Sends a strategic merge patch of an object's status.
    pub async fn patch_status(
        &self,
        resource: &Resource,
        live: &Value,
        status: Value,
    ) -> Result<Written, ApiError> {
        let path = format!("{}/status", path_of(resource, live));
        let patch = json!({"metadata": {"uid": live["metadata"]["uid"]}, "status": status});
        self.write(request(Method::PATCH, resource, path, &patch).with_content_type(STRATEGIC_MERGE_PATCH))
            .await
    }

    /// Replaces an object's status, which fails if the object has changed since it was read.
    pub async fn replace_status(&self, resource: &Resource, object: &Value) -> Result<Written, ApiError> {
        let path = format!("{}/status", path_of(resource, object));
        self.write(request(Method::PUT, resource, path, object)).await
    }

    /// Deletes `live`, and never a newer object of the same name. It is no error if the object is already gone.
    pub async fn delete(
        &self,
        resource: &Resource,
        live: &Value,
        grace_seconds: Option<u32>,
    ) -> Result<(), ApiError> {
        match self.delete_if(resource, live, json!({"uid": live.uid()}), grace_seconds).await {
            Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(()),
            deleted => deleted,
        }
    }

    /// Deletes `live`, and fails with a conflict if it has changed since it was read.
    pub async fn delete_unchanged(&self, resource: &Resource, live: &Value) -> Result<(), ApiError> {
        let preconditions =
            json!({"uid": live.uid(), "resourceVersion": live["metadata"]["resourceVersion"]});
        match self.delete_if(resource, live, preconditions, None).await {
            Err(error) if error.code() == Some(404) => Ok(()),
            deleted => deleted,
        }
    }

    /// Stores new `managedFields` on `live`, and fails with a conflict if it has changed since it was read.
    pub(crate) async fn set_managed_fields(
        &self,
        resource: &Resource,
        live: &Value,
        managed_fields: &Value,
    ) -> Result<Value, ApiError> {
        let metadata =
            json!({"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": managed_fields});
        Ok(self.patch(resource, live, json!({"metadata": metadata})).await?.object)
    }

    /// Removes the fields that Settle owns from `live`, after storing `managed_fields` if they are given. It fails with a
    /// conflict if the object has changed since it was read.
    pub async fn remove_own_fields(
        &self,
        resource: &Resource,
        live: &Value,
        managed_fields: Option<&Value>,
    ) -> Result<(), ApiError> {
        let live = match managed_fields {
            Some(managed_fields) => &self.set_managed_fields(resource, live, managed_fields).await?,
            None => live,
        };
        let mut identity = json!({"apiVersion": live["apiVersion"], "kind": live["kind"]});
        for field in ["name", "namespace", "resourceVersion", "uid"] {
            if let Some(value) = live["metadata"].get(field) {
                identity["metadata"][field] = value.clone();
            }
        }
        self.apply(resource, &identity).await.map(drop)
    }

    /// Returns the user that this client acts as, or `None` if the server does not say.
    pub async fn user(&self) -> Option<User> {
        let reviews =
            Resource { namespaced: false, ..Resource::v1(("authentication.k8s.io", "SelfSubjectReview")) };
        let review = self.create(&reviews, &json!({})).await.ok()?.object;
        let user = &review["status"]["userInfo"];
        Some(User {
            name: user["username"].text().into(),
            groups: user["groups"].texts().map(Into::into).collect(),
        })
    }

    /// Returns false if the server says that this client lacks `right` on the object `name`, or on all if that is empty. A
    /// server that does not say leaves it to the request itself.
    pub async fn may(&self, right: &Right, name: &str) -> bool {
        let reviews = Resource {
            namespaced: false,
            ..Resource::v1(("authorization.k8s.io", "SelfSubjectAccessReview"))
        };
        let Right { namespace, group, resource, verb } = right;
        let attributes =
            json!({"namespace": namespace, "group": group, "resource": resource, "verb": verb, "name": name});
        let review = self.create(&reviews, &json!({"spec": {"resourceAttributes": attributes}})).await;
        !review.is_ok_and(|review| review.object["status"]["allowed"] == false)
    }

    /// Deletes an object if it meets the `preconditions`, which may name a UID and a resource version.
    pub(crate) async fn delete_if(
        &self,
        resource: &Resource,
        live: &Value,
        preconditions: Value,
        grace_seconds: Option<u32>,
    ) -> Result<(), ApiError> {
        let options = json!({
            "preconditions": preconditions,
            "propagationPolicy": "Background",
            "gracePeriodSeconds": grace_seconds,
        });
        self.write(request(Method::DELETE, resource, path_of(resource, live), &options)).await?;
        Ok(())
    }

    /// Returns what [`Self::create`] would make of the object, and stores nothing.
    pub(crate) async fn dry_run_create(
        &self,
        resource: &Resource,
        object: &Value,
    ) -> Result<Written, ApiError> {
        self.write(dry_run_create_request(resource, object)).await
    }

    /// Returns what the server would make of a new object. It makes only one attempt, for a caller that learns from each
    /// failure.
    pub async fn dry_run_create_once(&self, resource: &Resource, object: &Value) -> Result<Value, ApiError> {
        self.send_once(&dry_run_create_request(resource, object)).await?.object()
    }

    /// Returns what the server would make of an object's replacement, and stores nothing. It makes only one attempt.
    pub(crate) async fn dry_run_update(
        &self,
        resource: &Resource,
        object: &Value,
    ) -> Result<Value, ApiError> {
        let path = format!("{}?dryRun=All", path_of(resource, object));
        self.send_once(&request(Method::PUT, resource, path, object)).await?.object()
    }

    /// Evicts a pod. It makes only one attempt, because a disruption budget refuses with the same 429 as a busy server.
    pub(crate) async fn evict(&self, pod: &Value) -> Result<(), ApiError> {
        let pods = Resource::v1(kinds::POD);
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name()},
            "deleteOptions": {"preconditions": {"uid": pod.uid()}},
        });
        let path = format!("{}/eviction", path_of(&pods, pod));
        self.send_once(&request(Method::POST, &pods, path, &eviction)).await?;
        Ok(())
    }

    async fn write(&self, request: ApiRequest) -> Result<Written, ApiError> {
        self.send(&request, &|_| {}).await?.into_written()
    }
}

fn request(method: Method, resource: &Resource, path: String, body: &Value) -> ApiRequest {
    ApiRequest::write(method, path, body, resource.kind.pair() == kinds::SECRET)
}

fn apply_request(resource: &Resource, object: &Value) -> ApiRequest {
    let path = format!(
        "{}?fieldManager={FIELD_MANAGER}&force=true&fieldValidation=Strict",
        path_of(resource, object)
    );
    request(Method::PATCH, resource, path, object).with_content_type(APPLY_PATCH)
}

fn dry_run_create_request(resource: &Resource, object: &Value) -> ApiRequest {
    let path = format!("{}?dryRun=All", resource.path(object.namespace(), ""));
    request(Method::POST, resource, path, object)
}

fn path_of(resource: &Resource, object: &Value) -> String {
    resource.path(object.namespace(), object.name())
}
