//! The operator's git and OCI sources.

use settle_testbed::{
    Cluster, GitServer, Identity, Operator, eventually,
    manifests::secret,
    registry::{PASSWORD, Registry, USER},
};

use super::{log_in, values, write_chart, write_manifest};
use crate::{
    SETTLE,
    operator::{reaches, with_spec},
};

#[test]
fn it_follows_a_branch_and_a_tag_with_nothing_but_the_tenants_own_login() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let identity = Identity::self_signed("127.0.0.1");
    let Some(registry) = Registry::start_as(&cluster, Some(&identity)) else { return };
    // The operator's own home folder has the password for both servers.
    log_in(&cluster, &registry);
    let git = GitServer::start(&cluster, Some(&identity));
    let roots = cluster.write("roots.pem", &identity.certificate);
    let publish = |value: &str| {
        write_chart(&cluster, "repo/chart", "1.0.0", value);
        write_manifest(&cluster, "artifact", "oci", value);
        cluster.shell(&format!("oras push --ca-file roots.pem {}/artifact:v1 artifact", registry.address));
        git.commit(&cluster)
    };
    cluster.write("repo/overlay/kustomization.yaml", "resources: []");
    cluster.write(
        "repo/encrypted/a.yaml",
        secret("s", "k: 'ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]'}, sops: {mac: x"),
    );
    cluster.shell("mkdir repo/linked; ln -s $PWD/operator repo/linked/a.yaml");
    let commit = publish("first");

    // Like its image, it has Helm and git, and no way to download anything.
    cluster.shell("mkdir image; ln -s $PWD/bin/helm $(command -v git) image");
    let mut command = Operator::install(&cluster, "");
    command
        .env("SSL_CERT_FILE", roots)
        .env("PATH", cluster.path("image"))
        .env("SETTLE_CACHE", cluster.path("empty"));
    let operator = Operator::start(&mut command);
    cluster.put(
        &(Operator::tenant("default") + &secret("login", &format!("username: {USER}, password: {PASSWORD}"))),
    );
    let put = |name: &str, addons: &str| {
        cluster.put(&with_spec(
            name,
            &format!("provider: {{existing: {{serviceAccount: tenant}}}}, interval: 10s, addons: [{addons}]"),
        ));
    };
    let (repo, artifact) =
        (format!("url: '{}'", git.url), format!("url: 'oci://{}/artifact:v1'", registry.address));
    put(
        "fleet",
        &format!(
            "{{name: git, git: {{{repo}, path: chart, secret: login}}}}, {{name: oci, oci: {{{artifact}, secret: login}}}}"
        ),
    );
    reaches(&cluster, "fleet", "Ready");
    assert_eq!(values(&cluster, &["git", "oci"]), "first first");
    publish("second");

    let refused = [
        (format!("git: {{{repo}, path: chart, ref: '{commit}'}}"), "git cannot fetch"),
        (format!("oci: {{{artifact}}}"), "refuses this user"),
        ("git: ./repo".into(), "not reached by https"),
        (format!("oci: {{{artifact}, plainHttp: true}}"), "not reached by https"),
        (format!("git: {{{repo}, path: overlay, secret: login}}"), "builds no kustomization"),
        (format!("git: {{{repo}, path: linked, secret: login}}"), "cannot read"),
        (format!("git: {{{repo}, path: encrypted, secret: login}}"), "is encrypted with SOPS"),
        (format!("git: {{{repo}, secret: other}}"), "there is no Secret other"),
    ];
    for (index, (source, _)) in refused.iter().enumerate() {
        put(&format!("refused-{index}"), &format!("{{name: a, {source}}}"));
    }
    for (index, (source, cause)) in refused.iter().enumerate() {
        let message = reaches(&cluster, &format!("refused-{index}"), "Pending");
        assert!(message.contains(cause), "{source}: {message}");
    }
    eventually("both are followed", || (values(&cluster, &["git", "oci"]) == "second second").then_some(()));
    operator.process.output().never_says(PASSWORD);
}
