//! Certificates, keys and the kubeconfig of a local cluster.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose::{self, ClientAuth, ServerAuth},
    IsCa, KeyPair, KeyUsagePurpose,
};
use settle_core::{Error, Result};
use settle_io::files;

use super::real::API_SERVER_NAMES;
use crate::ClusterDir;

type Authority = CertifiedIssuer<'static, KeyPair>;
/// File names and their PEM text.
type PemFiles = Vec<(String, String)>;

/// Generates whatever is missing, and points the kubeconfig at `port`.
pub(super) fn ensure(dir: &ClusterDir, port: u16) -> Result<()> {
    let pki = dir.path("pki");
    if !pki.exists() {
        let partial = dir.path("pki.partial");
        files::create_private_dir(&partial)?;
        let bundle =
            generate().map_err(|error| Error::failed(format!("cannot generate certificates: {error}")))?;
        bundle.iter().try_for_each(|(name, pem)| files::write_private(&partial.join(name), pem))?;
        fs::rename(&partial, &pki).map_err(files::cannot("create", &pki))?;
    }
    // Users set a default namespace in this file, so it is rewritten only when its server is wrong.
    let (path, server) = (dir.path("kubeconfig"), format!("https://127.0.0.1:{port}"));
    let present = files::read_if_present(&path)?.unwrap_or_default();
    if String::from_utf8_lossy(&present).split_whitespace().any(|word| word == server) {
        return Ok(());
    }
    files::write_private(&path, kubeconfig(dir, &server)?)
}

/// The authorities' own keys are never stored, so nobody can issue more.
fn generate() -> Result<PemFiles, rcgen::Error> {
    // etcd trusts an authority of its own, so that a kubeconfig does not open it.
    let (cluster, etcd) = (authority("settle-ca")?, authority("settle-etcd-ca")?);
    // So does an aggregated API server, which believes whatever the holder of such a certificate says of a user.
    let front_proxy = authority("settle-front-proxy-ca")?;
    let tokens = new_key()?;
    let mut bundle = vec![
        ("ca.crt".into(), cluster.pem()),
        ("etcd-ca.crt".into(), etcd.pem()),
        ("front-proxy-ca.crt".into(), front_proxy.pem()),
        ("tokens.key".into(), tokens.serialize_pem()),
        ("tokens.pub".into(), tokens.public_key_pem()),
    ];
    bundle.extend(issue(&cluster, "server", None, &[ServerAuth])?);
    bundle.extend(issue(&cluster, "admin", Some("system:masters"), &[ClientAuth])?);
    bundle.extend(issue(&etcd, "etcd", None, &[ServerAuth, ClientAuth])?);
    bundle.extend(issue(&front_proxy, "front-proxy", None, &[ClientAuth])?);
    Ok(bundle)
}

fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn subject(name: &str, group: Option<&str>) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    group.into_iter().for_each(|group| subject.push(DnType::OrganizationName, group));
    subject
}

fn authority(name: &str) -> Result<Authority, rcgen::Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name = subject(name, None);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    CertifiedIssuer::self_signed(params, new_key()?)
}

fn issue(
    by: &Authority,
    name: &str,
    group: Option<&str>,
    uses: &[ExtendedKeyUsagePurpose],
) -> Result<PemFiles, rcgen::Error> {
    let names = ["127.0.0.1", "localhost"]
        .into_iter()
        .chain(API_SERVER_NAMES.into_iter().filter(|_| name == "server"));
    let mut params = CertificateParams::new(names.map(String::from).collect::<Vec<_>>())?;
    params.distinguished_name = subject(name, group);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = uses.to_vec();
    params.use_authority_key_identifier_extension = true;
    let key = new_key()?;
    Ok(vec![
        (format!("{name}.crt"), params.signed_by(&key, by)?.pem()),
        (format!("{name}.key"), key.serialize_pem()),
    ])
}

pub(super) fn context_name(dir: &ClusterDir) -> String {
    format!("settle-{}", dir.name)
}

/// The administrator's kubeconfig, for the API server at this URL.
pub(super) fn kubeconfig(dir: &ClusterDir, server: &str) -> Result<String> {
    let embed = |file: &str| {
        let path = dir.path("pki").join(file);
        fs::read(&path).map(|pem| BASE64_STANDARD.encode(pem)).map_err(files::cannot("read", &path))
    };
    let (name, ca, certificate, key) =
        (context_name(dir), embed("ca.crt")?, embed("admin.crt")?, embed("admin.key")?);
    Ok(format!(
        "\
apiVersion: v1
kind: Config
current-context: {name}
contexts:
- name: {name}
  context:
    cluster: {name}
    user: {name}
clusters:
- name: {name}
  cluster:
    server: {server}
    certificate-authority-data: {ca}
users:
- name: {name}
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"
    ))
}
