//! Generates the certificates, keys and kubeconfig of a local cluster.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth},
    IsCa, KeyPair, KeyUsagePurpose,
};
use settle_core::{Error, Result};
use settle_io::files;

use crate::cluster_dir::ClusterDir;

/// The addresses and names by which pods and real nodes know the API server. Its certificate has these
/// besides those of loopback.
const API_SERVER_NAMES: [&str; 6] = [
    "10.96.0.1",
    "10.99.0.1",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];

/// A certificate authority with its private key.
type Authority = CertifiedIssuer<'static, KeyPair>;
/// The names of files in the `pki` folder, each with its PEM text.
type PemFiles = Vec<(String, String)>;

/// Generates the `pki` folder unless it exists, and makes sure that the kubeconfig points at `port`.
pub(super) fn ensure(dir: &ClusterDir, port: u16) -> Result<()> {
    let pki = dir.path("pki");
    if !pki.exists() {
        let partial = dir.path("pki.partial");
        files::create_private_dir(&partial)?;
        let pem_files =
            generate().map_err(|error| Error::failed(format!("cannot generate certificates: {error}")))?;
        for (name, pem) in pem_files {
            files::write_private(&partial.join(name), pem)?;
        }
        fs::rename(&partial, &pki).map_err(files::cannot("create", &pki))?;
    }
    // Users set a default namespace in this file, so it is rewritten only when its server is wrong.
    let path = dir.path("kubeconfig");
    let server = format!("https://127.0.0.1:{port}");
    let present = files::read_if_present(&path)?.unwrap_or_default();
    if String::from_utf8_lossy(&present).split_whitespace().any(|word| word == server) {
        return Ok(());
    }
    files::write_private(&path, kubeconfig(dir, &server)?)
}

/// Generates all the cluster's certificates and keys. The authorities' own keys are left out, so that nobody
/// can issue more certificates later.
fn generate() -> Result<PemFiles, rcgen::Error> {
    let cluster = authority("settle-ca")?;
    // etcd has an authority of its own, so that the certificate in a kubeconfig gives no access to it.
    let etcd = authority("settle-etcd-ca")?;
    // The front proxy has one too, since an aggregated API server believes whatever the holder of such a
    // certificate says about a user.
    let front_proxy = authority("settle-front-proxy-ca")?;
    let tokens = new_key()?;
    let mut pem_files = vec![
        ("ca.crt".into(), cluster.pem()),
        ("etcd-ca.crt".into(), etcd.pem()),
        ("front-proxy-ca.crt".into(), front_proxy.pem()),
        ("tokens.key".into(), tokens.serialize_pem()),
        ("tokens.pub".into(), tokens.public_key_pem()),
    ];
    pem_files.extend(issue(&cluster, "server", None, &[ServerAuth])?);
    pem_files.extend(issue(&cluster, "admin", Some("system:masters"), &[ClientAuth])?);
    pem_files.extend(issue(&etcd, "etcd", None, &[ServerAuth, ClientAuth])?);
    pem_files.extend(issue(&front_proxy, "front-proxy", None, &[ClientAuth])?);
    Ok(pem_files)
}

fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Returns a certificate's subject. Kubernetes reads its common name as the user and its organization as the
/// group.
fn subject(name: &str, group: Option<&str>) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    if let Some(group) = group {
        subject.push(DnType::OrganizationName, group);
    }
    subject
}

/// Generates a self-signed certificate authority.
fn authority(name: &str) -> Result<Authority, rcgen::Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name = subject(name, None);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    CertifiedIssuer::self_signed(params, new_key()?)
}

/// Issues a certificate for `name`, and returns the files `<name>.crt` and `<name>.key`.
fn issue(
    by: &Authority,
    name: &str,
    group: Option<&str>,
    uses: &[ExtendedKeyUsagePurpose],
) -> Result<PemFiles, rcgen::Error> {
    let mut names = vec!["127.0.0.1".to_owned(), "localhost".to_owned()];
    if name == "server" {
        names.extend(API_SERVER_NAMES.map(String::from));
    }
    let mut params = CertificateParams::new(names)?;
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

/// Returns the text of the administrator's kubeconfig, for the API server at the URL `server`.
pub(super) fn kubeconfig(dir: &ClusterDir, server: &str) -> Result<String> {
    let embed = |file: &str| {
        let path = dir.path("pki").join(file);
        fs::read(&path).map(|pem| BASE64_STANDARD.encode(pem)).map_err(files::cannot("read", &path))
    };
    let name = dir.context_name();
    let ca = embed("ca.crt")?;
    let certificate = embed("admin.crt")?;
    let key = embed("admin.key")?;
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
