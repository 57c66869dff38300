//! Files to objects: lists are flattened, and what can be checked without a cluster is checked.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{
    Error, Json, Object, Result,
    event::Reporter,
    text::{DNS_LABEL_RULE, is_dns_label},
    yaml::{self, Lines, Variables},
};

/// Deep enough to give each item of a `List` its own line.
const LINE_DEPTH: usize = 2;

/// The objects of a file that is to be applied.
pub fn decode(file: &str, bytes: &[u8], reporter: &Reporter) -> Result<Vec<Object>> {
    let objects = read(file, bytes, None, reporter)?;
    objects.iter().try_for_each(check)?;
    Ok(objects)
}

/// The objects of a file that is only to be judged. They need a kind, and nothing else.
pub fn decode_as_is(file: &str, bytes: &[u8], reporter: &Reporter) -> Result<Vec<Object>> {
    let objects = read(file, bytes, None, reporter)?;
    for object in &objects {
        if let Some(field) = ["apiVersion", "kind"].iter().find(|field| object.body[field].text().is_empty())
        {
            return Err(Error::input(format!("`{field}` is missing")).at(&object.location));
        }
    }
    Ok(objects)
}

/// The objects of a file, which are yet to pass [`check`].
pub fn read(
    file: &str,
    bytes: &[u8],
    variables: Option<Variables<'_>>,
    reporter: &Reporter,
) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for document in yaml::parse_with(file, bytes, LINE_DEPTH, variables)? {
        for (key, location) in &document.repeated_keys {
            reporter.warn(format!("{location}: `{key}` is given twice; the last one is used"));
        }
        flatten(document.value, "", &document.lines, &mut objects)?;
    }
    Ok(objects)
}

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
        if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
            fields.entry("kind").or_insert_with(|| item_kind.as_str().into());
            fields.entry("apiVersion").or_insert_with(|| body["apiVersion"].clone());
        }
        flatten(item, &format!("{pointer}/items/{index}"), lines, objects)?;
    }
    Ok(())
}

pub fn check(object: &Object) -> Result<()> {
    let checked = check_identity(&object.body).and_then(|()| {
        let is_secret = object.id.kind.pair() == ("", "Secret");
        check_maps(&object.body, is_secret).map_err(|error| error.about(&object.id.short()))
    });
    checked.map_err(|error| error.at(&object.location))
}

fn check_identity(body: &Value) -> Result<()> {
    let is_headless =
        body["apiVersion"].is_null() && body["metadata"].is_null() && body["resources"].is_array();
    if is_headless || body["apiVersion"].text().starts_with("kustomize.config.k8s.io/") {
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
            .hint("name its folder as an addon's `helm.chart`"));
    }
    let (name, namespace) = (&body["metadata"]["name"], &body["metadata"]["namespace"]);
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

/// A Secret's values are checked here because the server would quote them in its refusal.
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
