//! Derives test requests from an Ingress or an HTTPRoute, and interprets the answers to them.
//!
//! A controller writes a route's status separately from loading the route, and a stored status outlives the
//! controller that wrote it. So only the answer to a real request shows that a route works.

use serde_json::Value;

use crate::{GroupKind, Json};

pub const INGRESS: (&str, &str) = ("networking.k8s.io", "Ingress");
pub const HTTP_ROUTE: (&str, &str) = ("gateway.networking.k8s.io", "HTTPRoute");
pub const GATEWAY: (&str, &str) = ("gateway.networking.k8s.io", "Gateway");
/// The host to request if a route accepts any.
const ANY_HOST: &str = "localhost";

/// A request that a route covers, and the Service that it should reach.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sample {
    pub host: String,
    pub path: String,
    pub backend: Backend,
}

/// The port of a Service that a route sends requests to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backend {
    pub namespace: String,
    pub service: String,
    /// The port's number or its name.
    pub port: Value,
}

pub fn is_route(kind: &GroupKind) -> bool {
    [INGRESS, HTTP_ROUTE].contains(&kind.pair())
}

/// Returns true if this HTTP status is one that a controller gives when it knows no such route or cannot
/// reach the backend. The application itself may give it too.
pub fn may_be_unrouted(status: u16) -> bool {
    matches!(status, 404 | 500..)
}

/// Returns a request for each of the route's rules that a plain GET to a literal path can match. For an
/// HTTPRoute, `gateways` are its parents.
pub fn samples(route: &Value, gateways: &[Value]) -> Vec<Sample> {
    let all = if route["kind"] == INGRESS.1 { of_ingress(route) } else { of_http_route(route, gateways) };
    let is_literal = |path: &str| {
        path.starts_with('/')
            && !path.contains("..")
            && path.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~".contains(c))
    };
    all.into_iter().filter(|sample| is_literal(&sample.path)).collect()
}

/// Returns a request for each path of an Ingress, or one for its default backend if no path leads to a Service.
fn of_ingress(ingress: &Value) -> Vec<Sample> {
    let sample = |host: &Value, path: &Value, backend: &Value| {
        let service = &backend["service"];
        let port = service["port"].get("number").unwrap_or(&service["port"]["name"]).clone();
        let backend = Backend {
            namespace: ingress.namespace().into(),
            service: service["name"].as_str()?.into(),
            port,
        };
        Some(Sample {
            host: host_to_request(host.as_str()),
            path: path.as_str().unwrap_or("/").into(),
            backend,
        })
    };
    let mut samples = Vec::new();
    for rule in ingress["spec"]["rules"].items() {
        let paths = rule["http"]["paths"].items();
        samples
            .extend(paths.iter().filter_map(|path| sample(&rule["host"], &path["path"], &path["backend"])));
    }
    if samples.is_empty() {
        samples.extend(sample(&Value::Null, &Value::Null, &ingress["spec"]["defaultBackend"]));
    }
    samples
}

/// Returns a request for each rule of an HTTPRoute that leads to a Service and needs no more than a path.
fn of_http_route(route: &Value, gateways: &[Value]) -> Vec<Sample> {
    let mut listeners = gateways.iter().flat_map(|gateway| gateway["spec"]["listeners"].items());
    let host = route["spec"]["hostnames"][0].as_str().or_else(|| listeners.next()?["hostname"].as_str());
    let needs_only_a_path = |condition: &&Value| {
        condition.fields().all(|(key, value)| key == "path" || (key == "method" && value == "GET"))
    };
    let sample = |rule: &Value| {
        let reference =
            rule["backendRefs"].items().iter().find(|reference| reference["kind"] == "Service")?;
        let backend = Backend {
            namespace: reference["namespace"].as_str().unwrap_or(route.namespace()).into(),
            service: reference["name"].text().into(),
            port: reference["port"].clone(),
        };
        let path = rule["matches"].items().iter().find(needs_only_a_path)?["path"]["value"].text().into();
        Some(Sample { host: host_to_request(host), path, backend })
    };
    route["spec"]["rules"].items().iter().filter_map(sample).collect()
}

/// Returns a host name that matches a route's `host`, which may be missing or have a wildcard.
fn host_to_request(host: Option<&str>) -> String {
    host.filter(|host| !host.is_empty()).unwrap_or(ANY_HOST).replacen('*', "settle-probe", 1)
}

/// Returns the IP addresses and host names at which an Ingress, a Gateway or a Service says that it can be reached.
pub fn addresses(object: &Value) -> Vec<&str> {
    let balancers = object["status"]["loadBalancer"]["ingress"].items();
    let of_balancers = balancers.iter().flat_map(|entry| [&entry["ip"], &entry["hostname"]]);
    let of_gateway = object["status"]["addresses"].items().iter().map(|entry| &entry["value"]);
    let of_service = object["spec"]["externalIPs"].items().iter().chain([&object["spec"]["clusterIP"]]);
    of_balancers.chain(of_gateway).chain(of_service).filter_map(Value::as_str).collect()
}

/// Guesses from its number and its names whether a Service's port serves websites, and returns `http` or
/// `https` if so.
pub fn scheme(port: &Value) -> Option<&'static str> {
    let name = port["name"].text();
    let protocol = port["appProtocol"].text();
    let is_called =
        |words: [&str; 2]| words.iter().any(|word| name.starts_with(word) || protocol.starts_with(word));
    if port["protocol"] == "UDP" || name.contains("metrics") || name.contains("webhook") {
        None
    } else if port["port"] == 443 || is_called(["https", "websecure"]) {
        Some("https")
    } else if port["port"] == 80 || is_called(["http", "web"]) {
        Some("http")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn requests(route: Value, gateways: &[Value]) -> Vec<String> {
        samples(&route, gateways).iter().map(|sample| format!("{}{}", sample.host, sample.path)).collect()
    }

    #[test]
    fn an_ingress_is_asked_for_each_literal_path() {
        let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
        let path = |path: &str| json!({"path": path, "backend": backend});
        let rules = json!([
            {"host": "*.shop.test", "http": {"paths": [path("/api"), path("/v(1|2)/.*"), path("/../x")]}},
            {"http": {"paths": [path("/"), {"path": "/files", "backend": {"resource": {}}}]}},
        ]);
        let ingress = json!({"kind": "Ingress", "spec": {"rules": rules}});
        assert_eq!(requests(ingress, &[]), ["settle-probe.shop.test/api", "localhost/"]);
    }

    #[test]
    fn an_http_route_takes_its_listener_s_host_and_skips_rules_that_need_more_than_a_path() {
        let rule =
            |matches: Value| json!({"matches": matches, "backendRefs": [{"kind": "Service", "name": "web"}]});
        let rules = json!([
            rule(json!([{"path": {"value": "/beta"}, "headers": []}])),
            rule(json!([{"path": {"value": "/post"}, "method": "POST"}, {"path": {"value": "/get"}}])),
        ]);
        let gateway = json!({"spec": {"listeners": [{"hostname": "shop.test"}]}});
        assert_eq!(
            requests(json!({"kind": "HTTPRoute", "spec": {"rules": rules}}), &[gateway]),
            ["shop.test/get"]
        );
    }
}
