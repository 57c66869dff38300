//! Checks the `local` provider's settings.

use crate::{
    Error, Result,
    cluster_file::{
        file::ClusterFile,
        local::{LocalSpec, NodeChoice},
    },
};

pub(super) fn check(local: &LocalSpec, file: &ClusterFile) -> Result<()> {
    let locate = |field: &str| file.locate(&format!("/spec/provider/local/{field}"));
    if let (None | Some(NodeChoice::Simulated), Some(field)) =
        (local.nodes, local.fields_for_real_nodes().first())
    {
        return Err(Error::input(format!("`{field}` needs real nodes"))
            .at(&locate(field))
            .hint("set `nodes: real` or `nodes: auto` beside it"));
    }
    for (index, port) in local.ports.iter().enumerate() {
        let earlier = &local.ports[..index];
        let message = match port.host {
            Some(host) if local.port == Some(host) => format!("host port {host} is the API server's"),
            Some(host) if earlier.iter().any(|other| other.host == port.host) => {
                format!("host port {host} is listed twice")
            }
            None if earlier.contains(port) => format!("node port {} is listed twice", port.node),
            _ => continue,
        };
        return Err(Error::input(message).at(&locate(&format!("ports/{index}"))));
    }
    for (registry, url) in &local.mirrors {
        check_mirror(registry, url).map_err(|error| error.at(&locate(&format!("mirrors/{registry}"))))?;
    }
    Ok(())
}

/// Checks one entry of `mirrors`. Its errors never quote the URL, which may hold a password.
fn check_mirror(registry: &str, url: &str) -> Result<()> {
    let is_host = |host: &str| {
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-.:[]".contains(c))
    };
    if !is_host(registry) {
        return Err(Error::input("a key of `mirrors` is the name of a registry")
            .hint("write it as in an image's name, such as `docker.io` or `localhost:5000`"));
    }
    let rest = url.strip_prefix("https://").or(url.strip_prefix("http://")).unwrap_or_default();
    let host = rest.split('/').next().unwrap_or_default();
    if host.contains('@') {
        return Err(Error::input(format!("the mirror of {registry} has a user or a password in its URL"))
            .hint("give pods the password with `imagePullSecrets`"));
    }
    if !is_host(host) {
        return Err(Error::input(format!("the mirror of {registry} is not an http or https URL")));
    }
    Ok(())
}
