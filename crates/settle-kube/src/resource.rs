//! The URLs of a kind's objects and lists in the Kubernetes API.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use settle_core::{GroupKind, kinds, role::Right};

/// The characters that are percent-encoded in one segment of a path.
const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

/// One served version of a kind.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Resource {
    pub kind: GroupKind,
    pub version: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    /// Returns version `v1` of a built-in kind, which needs no discovery.
    pub fn v1((group, kind): (&str, &str)) -> Self {
        let plural = kinds::conventional_plural(kind);
        let kind = GroupKind::new(group, kind);
        Self {
            namespaced: kinds::built_in_is_namespaced(&kind).unwrap_or(true),
            kind,
            version: "v1".into(),
            plural,
        }
    }

    pub fn api_version(&self) -> String {
        match self.kind.group.as_str() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// Returns the path of an object. With an empty `name` it is the path of the whole collection, and with an empty
    /// `namespace` that collection spans all namespaces.
    pub fn path(&self, namespace: &str, name: &str) -> String {
        let root = if self.kind.group.is_empty() { "api" } else { "apis" };
        let mut path = format!("/{root}/{}", self.api_version());
        let mut push = |segment: &str| {
            path.push('/');
            path.extend(utf8_percent_encode(segment, PATH_SEGMENT));
        };
        if self.namespaced && !namespace.is_empty() {
            push("namespaces");
            push(namespace);
        }
        push(&self.plural);
        if !name.is_empty() {
            push(name);
        }
        path
    }

    /// Returns the right to do `verb` with objects of this kind in `namespace`.
    pub fn right(&self, verb: &'static str, namespace: &str) -> Right {
        Right::new(verb, (&self.kind.group, &self.plural), if self.namespaced { namespace } else { "" })
    }

    /// Returns a query for all objects of this kind in `namespace`, or in every namespace if that is empty.
    pub fn in_namespace(&self, namespace: &str) -> ListQuery {
        let namespace = if self.namespaced { namespace.into() } else { String::new() };
        ListQuery {
            resource: self.clone(),
            namespace,
            labels: String::new(),
            fields: String::new(),
            is_abridged: false,
            is_metadata_only: false,
            keeps_unreadable_objects: false,
        }
    }
}

/// Says which objects a list or a watch covers.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ListQuery {
    pub resource: Resource,
    pub namespace: String,
    /// The label selector, or an empty string.
    pub labels: String,
    /// The field selector, or an empty string.
    pub fields: String,
    /// A cache keeps only part of each object. See [`Self::nodes_in_brief`].
    pub(crate) is_abridged: bool,
    /// See [`Self::metadata_only`].
    pub(crate) is_metadata_only: bool,
    /// See [`Self::keeping_unreadable_objects`].
    pub(crate) keeps_unreadable_objects: bool,
}

impl ListQuery {
    /// Returns a query for all nodes, of which a cache keeps only the labels, the spec and the `Ready` condition.
    pub fn nodes_in_brief() -> Self {
        Self { is_abridged: true, ..Resource::v1(kinds::NODE).in_namespace("") }
    }

    pub fn with_labels(self, selector: impl Into<String>) -> Self {
        Self { labels: selector.into(), ..self }
    }

    pub fn with_fields(self, selector: impl Into<String>) -> Self {
        Self { fields: selector.into(), ..self }
    }

    /// Makes an object that cannot be decoded appear with only the metadata that identifies it, where it would otherwise
    /// fail the whole list. This suits a controller whose objects are independent of each other. No verdict may be drawn
    /// from such a list.
    pub fn keeping_unreadable_objects(self) -> Self {
        Self { keeps_unreadable_objects: true, ..self }
    }

    /// Makes a list return nothing but each object's metadata. A watch still returns whole objects.
    pub fn metadata_only(self) -> Self {
        Self { is_metadata_only: true, ..self }
    }

    /// Narrows the query to the one object of this name.
    pub fn named(self, name: &str) -> Self {
        let name = name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        self.with_fields(format!("metadata.name={name}"))
    }

    /// Returns the path and query string of the list, with further `parameters`. Those that are empty are left out.
    pub(crate) fn url(&self, parameters: &[(&str, &str)]) -> String {
        let selectors = [("labelSelector", self.labels.as_str()), ("fieldSelector", self.fields.as_str())];
        let given = selectors.iter().chain(parameters).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        format!("{}?{query}", self.resource.path(&self.namespace, ""))
    }
}

impl fmt::Display for ListQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource.path(&self.namespace, ""))?;
        for selector in [&self.labels, &self.fields] {
            if !selector.is_empty() {
                write!(f, " {selector}")?;
            }
        }
        Ok(())
    }
}
