//! Decodes manifest files into objects. It flattens lists, and checks all that can be checked without a cluster.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{
    Error, Json, Object, Result,
    event::Reporter,
    kinds,
    sops::{self, Decrypted},
    text::{DNS_LABEL_RULE, is_dns_label},
    yaml::{self, Budget, Lines, Options, Variables},
};

/// How many levels deep line numbers are recorded. Two are enough to give each item of a `List` its own line.
const LINE_DEPTH: usize = 2;
/// How deeply an object to apply may nest. Settle's JSON parser stops at 128 levels, and what the server sends back is up
/// to six deeper than what was applied, because of `managedFields` and the watch event around it.
const MAX_OBJECT_DEPTH: usize = 120;

/// Says how the manifests of one run, or of one chart, are read.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub budget: &'a Budget,
    pub variables: Option<Variables<'a>>,
    /// The text is what Helm has rendered, so its last line is taken as it is.
    pub is_rendered: bool,
    pub reporter: &'a Reporter,
}

impl<'a> Reader<'a> {
    pub fn new(budget: &'a Budget, reporter: &'a Reporter) -> Self {
        Self { budget, variables: None, is_rendered: false, reporter }
    }

    /// Decodes a file without checking its objects, so that the caller can patch them before it calls [`check`].
    pub fn read(self, file: &str, bytes: &[u8]) -> Result<Vec<Object>> {
        self.read_encrypted(file, bytes, &[]).map(|(objects, _)| objects)
    }

    /// Does the same for a file that SOPS has encrypted. `plain` has what `sops` has made of each encrypted document in turn.
    pub fn read_encrypted(
        self,
        file: &str,
        bytes: &[u8],
        plain: &[Value],
    ) -> Result<(Vec<Object>, Decrypted)> {
        let options = Options {
            line_depth: LINE_DEPTH,
            variables: self.variables,
            budget: Some(self.budget),
            holds_objects: true,
            ends_last_line: !self.is_rendered,
            ..Options::default()
        };
        let mut objects = Vec::new();
        let mut decrypted = Decrypted::default();
        let mut plain = plain.iter();
        for mut document in yaml::parse_with(file, bytes, options)? {
            if sops::is_encrypted(&document.value)
                && let Some(plain) = plain.next()
            {
                decrypted.fill_in(&mut document.value, plain);
            }
            for (key, location) in &document.repeated_keys {
                self.reporter.warn(format!("{location}: `{key}` is given twice; the last one is used"));
            }
            flatten(document.value, "", &document.lines, &mut objects)?;
            if let (Some(last), Some(text)) = (objects.last_mut(), document.completed_text) {
                last.completed_text = Some(text.into());
            }
        }
        Ok((objects, decrypted))
    }
}

/// Decodes a single file whose objects are to be applied, and runs [`check`] on each.
pub fn decode(file: &str, bytes: &[u8], reporter: &Reporter) -> Result<Vec<Object>> {
    let objects = Reader::new(&Budget::default(), reporter).read(file, bytes)?;
    objects.iter().try_for_each(check)?;
    Ok(objects)
}

/// Checks an object that is only to be evaluated. It needs an `apiVersion` and a `kind`, and nothing else.
pub fn check_kind(object: &Object) -> Result<()> {
    match ["apiVersion", "kind"].iter().find(|field| object.body[field].text().is_empty()) {
        Some(field) => Err(Error::input(format!("`{field}` is missing")).at(&object.location)),
        None => Ok(()),
    }
}

/// Adds `body` to `objects`, or each of its items if it is a list such as `RoleList`. `pointer` is its place
/// in the document.
fn flatten(mut body: Value, pointer: &str, lines: &Lines, objects: &mut Vec<Object>) -> Result<()> {
    let location = lines.locate(pointer);
    if !body.is_object() {
        return Err(Error::input("expected a Kubernetes object, with `apiVersion` and `kind`").at(&location));
    }
    let item_kind = body["kind"].text().strip_suffix("List").map(str::to_owned);
    let (Some(item_kind), Some(items)) = (item_kind, body.get_mut("items").map(Value::take)) else {
        objects.push(Object::new(body, location));
        return Ok(());
    };
    let items = match items {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => return Err(Error::input("`items` must be a list").at(&location)),
    };
    for (index, mut item) in items.into_iter().enumerate() {
        // The items of a typed list may leave out their kind, which the list's own kind implies.
        if !item_kind.is_empty()
            && let Some(fields) = item.as_object_mut()
        {
            fields.entry("kind").or_insert_with(|| item_kind.as_str().into());
            fields.entry("apiVersion").or_insert_with(|| body["apiVersion"].clone());
        }
        flatten(item, &format!("{pointer}/items/{index}"), lines, objects)?;
    }
    Ok(())
}

/// Checks that an object is fit to apply, as far as that can be told without a cluster.
pub fn check(object: &Object) -> Result<()> {
    sops::refuse_ciphertext(&object.body)
        .and_then(|()| check_identity(&object.body))
        .map_err(|error| error.at(&object.location))?;
    let is_secret = object.id.kind.pair() == kinds::SECRET;
    check_maps(&object.body, is_secret)
        .and_then(|()| check_depth(&object.body))
        .map_err(|error| error.about(&object.id.short()).at(&object.location))
}

/// Refuses an object that Settle could write, but could not read back.
fn check_depth(body: &Value) -> Result<()> {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    if depth(body) > MAX_OBJECT_DEPTH {
        return Err(Error::input(format!("its fields nest more than {MAX_OBJECT_DEPTH} levels deep")));
    }
    Ok(())
}

/// Checks the API version, the kind, the name and the namespace. Kustomizations and `Chart.yaml` files get an
/// error that says what they are.
fn check_identity(body: &Value) -> Result<()> {
    let is_bare_kustomization =
        body["apiVersion"].is_null() && body["metadata"].is_null() && body["resources"].is_array();
    if is_bare_kustomization || body["apiVersion"].text().starts_with("kustomize.config.k8s.io/") {
        return Err(Error::input("this is a kustomization, not a manifest")
            .hint("pass its folder with -k, or as an addon's `kustomize`"));
    }
    if body.name().is_empty() && body["metadata"]["generateName"].is_string() {
        return Err(
            Error::input("`generateName` would make a new object on every run").hint("set `metadata.name`")
        );
    }
    if body["kind"].is_null()
        && body["name"].is_string()
        && body["version"].is_string()
        && body["apiVersion"].is_string()
    {
        return Err(Error::input("this is a Helm chart, not a manifest")
            .hint("pass its folder with --chart, or as an addon's `helm.chart`"));
    }
    let name = &body["metadata"]["name"];
    let namespace = &body["metadata"]["namespace"];
    for (field, value) in
        [("apiVersion", &body["apiVersion"]), ("kind", &body["kind"]), ("metadata.name", name)]
    {
        if value.is_null() || value == "" {
            return Err(Error::input(format!("`{field}` is missing")));
        }
        require_text(field, value)?;
    }
    require_text("metadata.namespace", namespace)?;

    let api_version = body["apiVersion"].text();
    let is_word = |part: &str| part.split('.').all(is_dns_label);
    if api_version.split('/').count() > 2 || !api_version.split('/').all(is_word) {
        return Err(Error::input(format!("`{api_version}` is not an API version such as `v1` or `apps/v1`")));
    }
    if !is_dns_label(&body["kind"].text().to_lowercase()) {
        return Err(Error::input(format!("`{}` is not a kind", body["kind"].text())));
    }
    if api_version.starts_with("kubesettle.dev/")
        && body["kind"] != "Cluster"
        && body["kind"].text().eq_ignore_ascii_case("Cluster")
    {
        return Err(Error::input(format!("there is no kind `{}`", body["kind"].text()))
            .hint("did you mean `kind: Cluster`?"));
    }
    if matches!(name.text(), "." | "..") || name.text().contains(['/', '%']) {
        return Err(Error::input(format!("`{}` cannot be the name of an object", name.text())));
    }
    if !namespace.text().is_empty() && !is_dns_label(namespace.text()) {
        return Err(
            Error::input(format!("`{}` cannot be a namespace", namespace.text())).hint(DNS_LABEL_RULE)
        );
    }
    Ok(())
}

/// Checks that labels, annotations and a Secret's data hold only text. The API server would check a Secret
/// too, but would quote its values in the error.
fn check_maps(body: &Value, is_secret: bool) -> Result<()> {
    let metadata = &body["metadata"];
    let mut maps =
        vec![("metadata.labels", &metadata["labels"]), ("metadata.annotations", &metadata["annotations"])];
    if is_secret {
        maps.extend([("data", &body["data"]), ("stringData", &body["stringData"])]);
    }
    for (field, map) in maps {
        if !map.is_object() && !map.is_null() {
            return Err(Error::input(format!("`{field}` must be a mapping")));
        }
        for (key, value) in map.fields() {
            require_text(&format!("{field}.{key}"), value)?;
            if field == "data" && BASE64_STANDARD.decode(value.text().replace(['\r', '\n'], "")).is_err() {
                return Err(Error::input(format!("`data.{key}` is not base64"))
                    .hint("plain text goes under `stringData`"));
            }
        }
    }
    Ok(())
}

fn require_text(field: &str, value: &Value) -> Result<()> {
    match value {
        Value::String(_) | Value::Null => Ok(()),
        _ => Err(Error::input(format!("`{field}` must be text")).hint("put the value in quotes")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<Object>> {
        decode("t.yaml", text.as_bytes(), &Reporter::silent())
    }

    #[test]
    fn lists_are_flattened_and_empty_documents_skipped() {
        let objects = read(
            "# only a comment\n---\napiVersion: rbac.authorization.k8s.io/v1\nkind: RoleList\nitems:\n\
             - metadata: {name: a}\n- metadata: {name: b}\n---\n",
        );
        let found: Vec<_> = objects.unwrap().iter().map(|o| format!("{} {}", o.id, o.location)).collect();
        assert_eq!(found, ["role/a t.yaml:6", "role/b t.yaml:7"]);
    }

    #[test]
    fn bad_objects_name_their_line_and_never_a_secret() {
        for (rest, expected) in [
            ("metadata: {}", "`metadata.name` is missing"),
            ("metadata: 3", "`metadata.name` is missing"),
            ("metadata: {name: 12}", "`metadata.name` must be text"),
            ("metadata: {name: ../x}", "`../x` cannot be the name of an object"),
            ("metadata: {name: a, labels: {k: yes}}", "secret/a: `metadata.labels.k` must be text"),
            ("metadata: {name: a}\nstringData: {pin: 4711}", "secret/a: `stringData.pin` must be text"),
            ("metadata: {name: a}\ndata: {pin: hunter2!}", "secret/a: `data.pin` is not base64"),
        ] {
            let error = read(&format!("---\napiVersion: v1\nkind: Secret\n{rest}")).unwrap_err();
            assert_eq!(error.to_string(), format!("t.yaml:2: {expected}"));
        }
    }
}
