//! `settle lock` and `settle vendor`.

use std::fs;

use settle_testbed::{Cluster, GitServer, Identity, Outcome, Sandbox, registry::Registry, tools, web};

use super::{log_in, push_with_flux, values, write_chart, write_manifest};
use crate::SETTLE;

const NAMES: [&str; 5] = ["git", "oci", "ranged", "tagged", "url"];

/// One source of every kind, each of which can be changed under its name.
struct Upstream {
    git: GitServer,
    registry: Registry,
    web: String,
}

impl Upstream {
    fn start(sandbox: &Sandbox) -> Option<Self> {
        let registry = Registry::start(sandbox)?;
        log_in(sandbox, &registry);
        let identity = Identity::self_signed("127.0.0.1");
        sandbox.write("roots.pem", &identity.certificate);
        let web = web::serve_folder(Some(&identity), sandbox.path("web"));
        Some(Self { git: GitServer::start(sandbox, None), registry, web })
    }

    /// Moves every tag, replaces the URL's file, and adds this version of the chart that is asked for by a range.
    fn publish(&self, sandbox: &Sandbox, version: &str) {
        let host = &self.registry.address;
        write_manifest(sandbox, "repo", "git", version);
        self.git.commit(sandbox);
        write_manifest(sandbox, "artifact", "oci", version);
        push_with_flux(sandbox, "artifact", &format!("oci://{host}/artifact:v1"));
        write_manifest(sandbox, "web", "url", version);
        write_chart(sandbox, "chart", version, version);
        sandbox.shell(&format!(
            "helm package chart -d web; helm repo index web
             helm package chart --version 9.0.0; helm push app-9.0.0.tgz oci://{host}/charts --plain-http"
        ));
    }

    fn addons(&self, namespace: &str) -> String {
        let (host, web) = (&self.registry.address, &self.web);
        let addons = [
            format!("name: git, git: {{url: '{}', ref: v1}}", self.git.url),
            format!("name: oci, oci: 'oci://{host}/artifact:v1'"),
            format!("name: ranged, helm: {{chart: app, repo: '{web}', version: ^1.0}}"),
            format!(
                "name: tagged, helm: {{chart: 'oci://{host}/charts/app', version: 9.0.0, plainHttp: true}}"
            ),
            format!("name: url, manifests: ['{web}/url.yaml']"),
        ];
        addons.map(|addon| format!("{{namespace: {namespace}, {addon}}}")).join(", ")
    }
}

fn settle(sandbox: &Sandbox, arguments: &str) -> Outcome {
    Outcome::of(sandbox.command(arguments).env("SSL_CERT_FILE", "roots.pem"))
}

#[test]
fn under_the_lock_a_moved_tag_changes_nothing_and_a_changed_file_is_refused() {
    let mut cluster = Cluster::shared(SETTLE, "lock-moved");
    cluster.use_own_image_cache();
    let Some(upstream) = Upstream::start(&cluster) else { return };
    upstream.publish(&cluster, "1.0.0");
    let addons = upstream.addons("lock-moved");
    cluster.addons("lock-moved", &addons);
    let run = |command: &str| settle(&cluster, &format!("{command} -f lock-moved.yaml"));
    let lock = || fs::read_to_string(cluster.path("settle.lock")).unwrap();
    run("up --locked").exits(2).says("there is no settle.lock");
    run("lock").exits(0).says("at ^1.0 to 1.0.0, sha256:").says("pins 5 sources");
    let first = lock();

    upstream.publish(&cluster, "1.1.0");
    run("lock").exits(0).says("up to date");
    run("up --locked").exits(0).never_says("warning");
    assert_eq!(values(&cluster, &NAMES), ["1.0.0"; 5].join(" "));

    // Without the cache, all but the URL can still be had as they were.
    cluster.shell("rm -r cache/sources");
    run("plan --only git,oci,ranged,tagged --exit-code").exits(0);
    run("up").exits(2).says("url.yaml does not match its digest in settle.lock");
    write_chart(&cluster, "chart", "1.0.0", "replaced");
    cluster.shell("rm -r cache/sources; helm package chart -d web; helm repo index web");
    run("up --only ranged").exits(2).says("at ^1.0 does not match its digest");
    assert_eq!((values(&cluster, &NAMES), lock()), (["1.0.0"; 5].join(" "), first));

    run("lock --update").exits(0);
    run("up --locked").exits(0);
    assert_eq!(values(&cluster, &NAMES), ["1.1.0"; 5].join(" "));

    cluster.addons("lock-moved", &addons.replace("ref: v1", "ref: main"));
    run("up --locked").exits(2).says("settle.lock is stale").says("at main");
    run("plan").exits(0).says("warning: settle.lock does not pin");
    cluster.addons("lock-moved", &addons.replace("name: oci,", "name: oci, enabled: false,"));
    for command in ["up --locked", "lock --locked"] {
        run(command).exits(2).says("nothing uses oci://");
    }
    run("lock").exits(0).says("dropped oci://");
    run("lock --locked").exits(0);
}

#[test]
fn after_vendor_a_cluster_comes_up_with_no_server_and_an_empty_cache() {
    let sandbox = Sandbox::new(SETTLE);
    let Some(upstream) = Upstream::start(&sandbox) else { return };
    upstream.publish(&sandbox, "1.0.0");
    sandbox.cluster_file(
        "test",
        &format!("{{pools: [], ready: {{stableFor: 0}}, addons: [{}]}}", upstream.addons("default")),
    );
    tools::install(&tools::ETCD);
    tools::install(&tools::SERVER);
    settle(&sandbox, "vendor third-party -f test.yaml").exits(0).says("3 programs");

    drop(upstream);
    sandbox.shell("rm -r web bin; mkdir moved; mv test.yaml settle.lock third-party moved");
    let mut up = sandbox.command("up -f moved/test.yaml --locked");
    // Nor does the machine have git or Helm.
    Outcome::of(up.env("SETTLE_CACHE", sandbox.path("empty")).env("PATH", only_shell(&sandbox))).exits(0);
    let kubeconfig = sandbox.state_dir("test").join("kubeconfig");
    let get = format!(
        "get configmaps {} -o jsonpath={{..value}} --kubeconfig {}",
        NAMES.join(" "),
        kubeconfig.display()
    );
    assert_eq!(sandbox.kubectl(&get), ["1.0.0"; 5].join(" "));
}

fn only_shell(sandbox: &Sandbox) -> std::path::PathBuf {
    sandbox.shell("mkdir bare; ln -s /bin/sh bare");
    sandbox.path("bare")
}

#[test]
fn one_lock_serves_every_environment_and_every_file_of_a_folder() {
    let sandbox = Sandbox::new(SETTLE);
    let server = GitServer::start(&sandbox, None);
    write_manifest(&sandbox, "repo", "git", "first");
    let first = server.commit(&sandbox);
    let addons = "addons: [{name: a, git: {url: ./repo, ref: '${REF:-HEAD}'}}]";
    sandbox.cluster_file(
        "many",
        &format!(
            "{{{addons}, environments: {{a: {{variables: {{REF: v1}}}}, b: {{variables: {{REF: main}}}}}}}}"
        ),
    );
    sandbox.cluster_file("one", &format!("{{{addons}}}"));
    sandbox.settle("lock -f many.yaml").exits(0).says("pins 2 sources");
    sandbox.settle("lock -f one.yaml").exits(0).says("pins 3 sources");
    write_manifest(&sandbox, "repo", "git", "second");
    server.commit(&sandbox);
    sandbox.settle("lock -f many.yaml --env b --update").exits(0).says("pins 3 sources");
    for (file, value) in
        [("many.yaml --env a", "first"), ("many.yaml --env b", "second"), ("one.yaml", "first")]
    {
        sandbox.settle(&format!("template --locked -f {file}")).exits(0).says(value);
    }

    let lock = fs::read_to_string(sandbox.path("settle.lock")).unwrap();
    for (damaged, cause) in [
        (lock.replace(&first, "--upload-pack=x"), "this pin is malformed"),
        (lock.replace("format: 1", "format: 2"), "has format 2"),
        (format!("<<<<<<< HEAD\n{lock}"), "the lock is damaged"),
    ] {
        sandbox.write("settle.lock", damaged);
        sandbox.settle("template -f one.yaml").exits(2).says(cause);
    }
}

#[test]
fn a_vendored_file_that_has_been_edited_is_never_used() {
    let mut sandbox = Sandbox::new(SETTLE);
    sandbox.use_own_image_cache();
    let server = GitServer::start(&sandbox, None);
    write_manifest(&sandbox, "repo", "git", "honest");
    server.commit(&sandbox);
    sandbox.cluster_file("old", "{provider: {existing: {}}, addons: [{name: a, git: ./repo}]}");
    sandbox.settle("vendor third-party -f old.yaml").exits(0);
    let edit = "sed -i s/honest/forged/ third-party/sources/*; rm -r cache/sources";
    sandbox.shell(&format!("{edit}; mv repo away"));
    sandbox.settle("template -f old.yaml").exits(2).says("does not match its pin").never_says("forged");

    sandbox.shell("mv away repo; mv old.yaml new.yaml");
    sandbox.settle("vendor third-party -f new.yaml").exits(0);
    assert_eq!(sandbox.shell("grep -lr -e forged -e old.yaml third-party settle.lock || true"), "");
    sandbox.shell(edit);
    sandbox.settle("lock --update -f new.yaml").exits(0).says("up to date");
    sandbox.settle("template -f new.yaml").exits(0).says("honest");

    write_manifest(&sandbox, "repo", "git", "newer");
    server.commit(&sandbox);
    sandbox.settle("lock --update -f new.yaml").exits(0).says("run `settle vendor` again");
}
