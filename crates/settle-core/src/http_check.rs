//! A request to an application that is part of the verdict: where it goes, and what its answer must be.
//!
//! The query of a path, the text to look for and the body of an answer may all hold secrets, so no message has them.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Json, Location, ObjectId, kinds, text::is_dns_label, verdict::Verdict};

/// The kind under which the checks of a cluster file are reported and can be waived. No cluster serves it.
const CHECK: (&str, &str) = ("kubesettle.dev", "Check");
/// The characters that cannot stand in a URL as they are.
const ILLEGAL_IN_URL: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`');

/// A GET request to a Service, which goes through the API server.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HttpCheck {
    /// What its verdict is reported under.
    pub id: ObjectId,
    /// Where a cluster file has it, if one does.
    pub location: Option<Location>,
    pub service: ObjectId,
    /// The number or the name of the Service's port, if it is given.
    port: Option<String>,
    /// The path and the query, percent-encoded.
    pub path: String,
    /// The status that the answer must have. Without one, any success will do.
    status: Option<u16>,
    /// What the body of the answer must contain.
    pub contains: Option<String>,
}

impl HttpCheck {
    /// Returns a check that is reported under its Service. `service` is `NAME` or `NAME:PORT`, and `path` comes from
    /// [`parse_path`].
    pub fn of_service(namespace: &str, service: &str, path: String) -> Result<Self, String> {
        let (name, port) = service.split_once(':').map_or((service, None), |(name, port)| (name, Some(port)));
        if let Some(word) = [namespace, name].into_iter().chain(port).find(|word| !is_dns_label(word)) {
            return Err(format!("`{word}` cannot be a namespace, a Service's name or a port"));
        }
        let service = ObjectId::new(kinds::SERVICE.0, kinds::SERVICE.1, namespace, name);
        let port = port.map(str::to_owned);
        Ok(Self { id: service.clone(), location: None, service, port, path, status: None, contains: None })
    }

    /// Returns this check as one of a cluster file's, with what its answer must be.
    pub(crate) fn named(
        self,
        name: &str,
        status: Option<u16>,
        contains: Option<String>,
        at: Location,
    ) -> Self {
        Self { id: ObjectId::new(CHECK.0, CHECK.1, "", name), location: Some(at), status, contains, ..self }
    }

    /// Returns the scheme and the port to ask, or the verdict if the live Service has no such port. The port is given by its
    /// name if it has one, since a UDP port may have the same number.
    pub fn port_of(&self, service: &Value) -> Result<(&'static str, String), Verdict> {
        if service["spec"]["type"] == "ExternalName" {
            return Err(Verdict::failed(
                "the API server passes no requests on to a Service of type ExternalName",
            ));
        }
        let word_for =
            |port: &Value| port["name"].as_str().map_or_else(|| port["port"].to_string(), str::to_owned);
        let ports: Vec<&Value> =
            service["spec"]["ports"].items().iter().filter(|port| port["protocol"] == "TCP").collect();
        let speaks = |port: &Value, scheme: &str| {
            port["name"].text().starts_with(scheme) || port["appProtocol"].text().starts_with(scheme)
        };
        let found = match (&self.port, &ports[..]) {
            (Some(wanted), _) => {
                ports.iter().find(|port| port["name"] == *wanted || wanted.parse() == Ok(port["port"].int()))
            }
            (None, [only]) => Some(only),
            (None, _) => ports.iter().find(|port| ["http", "https"].contains(&port["name"].text())),
        };
        let numbers: Vec<String> = ports.iter().map(|port| port["port"].to_string()).collect();
        let (name, numbers) = (self.service.short(), numbers.join(", "));
        match (found, &self.port) {
            (Some(port), _) if port["port"] == 443 || speaks(port, "https") => Ok(("https", word_for(port))),
            (Some(port), _) => Ok(("http", word_for(port))),
            _ if ports.is_empty() => Err(Verdict::failed(format!("{name} has no TCP port"))),
            (None, Some(wanted)) => {
                Err(Verdict::failed(format!("{name} has no port {wanted}, only {numbers}")))
            }
            (None, None) => {
                Err(Verdict::failed(format!("{name} has the ports {numbers}; choose one, as in NAME:PORT")))
            }
        }
    }

    /// Returns the verdict that the application's answer gives.
    pub fn evaluate(&self, status: u16, body: &[u8]) -> Verdict {
        let answer = format!("{} answers {status}", self.request());
        match (self.status, &self.contains) {
            (Some(wanted), _) if status != wanted => Verdict::pending(format!("{answer}, not {wanted}")),
            (None, _) if !(200..300).contains(&status) => Verdict::pending(answer),
            (_, Some(text)) if !String::from_utf8_lossy(body).contains(text) => {
                Verdict::pending(format!("{answer}, without the expected text"))
            }
            (_, Some(_)) => Verdict::ready(format!("{answer}, with the expected text")),
            (_, None) => Verdict::ready(answer),
        }
    }

    /// Describes the request for a message, as in `GET /healthz`.
    pub fn request(&self) -> String {
        format!("GET {}", self.path.split('?').next().unwrap_or_default())
    }
}

/// Checks a path with an optional query, and returns it percent-encoded.
pub fn parse_path(text: &str) -> Result<String, String> {
    let path = percent_decode_str(text.split('?').next().unwrap_or_default()).decode_utf8_lossy();
    if !text.starts_with('/') {
        Err("the path must start with `/`".into())
    } else if path.split('/').any(|segment| segment == "..") {
        // It would lead out of the Service's proxy, to another part of the Kubernetes API.
        Err("the path cannot have `..` in it".into())
    } else {
        Ok(utf8_percent_encode(text, ILLEGAL_IN_URL).to_string())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_is_encoded_and_cannot_leave_the_service() {
        assert_eq!(parse_path("/a b/é?q=%41#x").as_deref(), Ok("/a%20b/%C3%A9?q=%41%23x"));
        assert!(["health", "", "/../secrets", "/a/%2e%2E/b"].map(parse_path).iter().all(Result::is_err));
    }

    #[test]
    fn a_port_is_found_by_number_or_name_or_as_the_obvious_one() {
        let port = |name: &str, number: u16| json!({"name": name, "port": number, "protocol": "TCP"});
        let choose = |target: &str, ports: &[Value]| {
            let check = HttpCheck::of_service("shop", target, "/".into()).unwrap();
            check.port_of(&json!({"spec": {"ports": ports}})).map_err(|verdict| verdict.reason)
        };
        let ports = [port("metrics", 9000), port("https-admin", 8443), port("http", 8080)];
        assert_eq!(choose("web", &ports), Ok(("http", "http".into())));
        assert_eq!(choose("web", &ports[..1]), Ok(("http", "metrics".into())));
        assert_eq!(choose("web:8443", &ports), Ok(("https", "https-admin".into())));
        assert_eq!(choose("web:metrics", &ports), Ok(("http", "metrics".into())));
        assert_eq!(choose("web:80", &ports[..2]), Err("service/web has no port 80, only 9000, 8443".into()));
        assert!(choose("web", &ports[..2]).is_err_and(|reason| reason.contains("choose one")));
    }
}
