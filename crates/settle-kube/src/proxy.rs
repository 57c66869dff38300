//! Chooses the proxy for an API server by the rules of Go's `httpproxy` package, which kubectl follows.

use std::net::{IpAddr, SocketAddr};

use http::Uri;
use ipnet::IpNet;
use settle_core::{Error, Result};

/// Returns the proxy to go through. The kubeconfig's `proxy_url` always holds. Without one, the environment decides.
pub(crate) fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>> {
    if let Some(url) = proxy_url {
        return parse("the kubeconfig's proxy-url", url).map(Some);
    }
    let variable = |name: &str| {
        [name.to_owned(), name.to_lowercase()]
            .iter()
            .filter_map(|name| environment(name))
            .find(|value| !value.is_empty())
    };
    let (name, default_port) =
        if server.scheme_str() == Some("https") { ("HTTPS_PROXY", 443) } else { ("HTTP_PROXY", 80) };
    let destination = Destination {
        host: server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase(),
        port: server.port_u16().unwrap_or(default_port),
    };
    let exceptions = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    if destination.is_loopback() || exceptions.split(',').any(|entry| destination.matches(entry.trim())) {
        return Ok(None);
    }
    variable(name).map(|url| parse(name, &url)).transpose()
}

/// Parses a proxy's address. The error does not quote it, since it may hold a password.
fn parse(source: &str, url: &str) -> Result<Uri> {
    let scheme = if url.contains("://") { "" } else { "http://" };
    let url = format!("{scheme}{url}").parse::<Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h")))
        .ok_or_else(|| Error::input(format!("{source} is not an http, https or socks5 URL")))
}

struct Destination {
    /// A name in lower case, or an IP address without brackets.
    host: String,
    port: u16,
}

impl Destination {
    fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok().map(|address: IpAddr| address.to_canonical())
    }

    fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.address().is_some_and(|address| address.is_loopback())
    }

    /// Returns true if one entry of `NO_PROXY` covers this. An entry that makes no sense covers nothing.
    fn matches(&self, entry: &str) -> bool {
        if entry == "*" {
            return true;
        }
        if let Some(address) = self.address() {
            return entry.parse::<IpNet>().is_ok_and(|network| network.contains(&address))
                || entry.parse::<IpAddr>() == Ok(address)
                || entry.parse::<SocketAddr>() == Ok(SocketAddr::new(address, self.port));
        }
        let domain = match entry.rsplit_once(':') {
            Some((domain, port)) if port == self.port.to_string() => domain,
            _ => entry,
        };
        match domain.strip_prefix("*.").or(domain.strip_prefix('.')) {
            Some(parent) => self.is_under(parent),
            None => self.host == domain || self.is_under(domain),
        }
    }

    fn is_under(&self, domain: &str) -> bool {
        !domain.is_empty() && self.host.ends_with(&format!(".{domain}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(server: &str, proxy_url: Option<&str>, no_proxy: &str) -> Option<String> {
        let environment = |name: &str| match name {
            "https_proxy" => Some("proxy.test:3128".into()),
            "NO_PROXY" => Some(no_proxy.into()),
            _ => None,
        };
        choose(&server.parse().unwrap(), proxy_url, environment).unwrap().map(|url| url.to_string())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, direct, proxied) in [
            (
                "https://api.Example.test:6443",
                &[
                    "example.test",
                    "EXAMPLE.test,",
                    ".example.test",
                    "*.example.test",
                    "a, * ,b",
                    "example.test:6443",
                    "/,:,api.example.test",
                ][..],
                &["", ",", ".", "ample.test", ".api.example.test", "example.test:443", "10.0.0.0/8"][..],
            ),
            (
                "https://10.1.2.3",
                &["10.1.2.3", "10.1.2.3:443", "10.0.0.0/8"],
                &["10.1.2.3:6443", ".2.3", "10.2.0.0/16"],
            ),
            (
                "https://[fd00::1]:6443",
                &["fd00:0::1", "[FD00::1]:6443", "fd00::/8"],
                &["[fd00::1]:443", "fe00::/8"],
            ),
        ] {
            for entries in direct {
                assert_eq!(proxy(server, None, entries), None, "{server} with {entries}");
            }
            for entries in proxied {
                assert_eq!(
                    proxy(server, None, entries).as_deref(),
                    Some("http://proxy.test:3128/"),
                    "{server} with {entries}"
                );
            }
        }
    }

    #[test]
    fn the_kubeconfigs_own_proxy_always_holds() {
        assert_eq!(proxy("https://127.0.0.1", None, ""), None);
        assert_eq!(
            proxy("https://127.0.0.1", Some("socks5://own.test:1"), "*").as_deref(),
            Some("socks5://own.test:1/")
        );
    }
}
