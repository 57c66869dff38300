//! How images get to real nodes: from registries, through the shared cache, and from archives.

use std::sync::{Arc, Mutex};

use settle_testbed::{
    Cluster, Identity, Outcome, Sandbox, eventually,
    images::Image,
    manifests::*,
    registry::{PASSWORD, Registry, USER},
    tools, web,
};

use crate::SETTLE;

fn sandbox() -> Option<Sandbox> {
    tools::provide_real_nodes()?;
    let mut sandbox = Sandbox::new(SETTLE);
    sandbox.use_own_image_cache();
    Some(sandbox)
}

fn image_saying(sandbox: &Sandbox, text: &str) -> Image {
    Image::busybox().with("/text", &sandbox.write("text", text))
}

/// A Deployment of this image, and a Secret with the registry's password that it pulls with.
fn pulling(image: &str, registry: &str, password: &str) -> String {
    let login =
        format!(r#"'{{"auths": {{"{registry}": {{"username": "{USER}", "password": "{password}"}}}}}}'"#);
    let secret = format!("type: kubernetes.io/dockerconfigjson, stringData: {{.dockerconfigjson: {login}}}");
    deployment("app", "imagePullSecrets: [{name: login}]").replace(IMAGE, &format!("image: '{image}'"))
        + &object("v1", "Secret", "login", &secret)
}

fn describe(sandbox: &Sandbox, name: &str, local: &str, app: &str) {
    sandbox.write("app.yaml", app);
    let rest = "ready: {stableFor: 0}, addons: [{name: app, manifests: [app.yaml]}]";
    sandbox.cluster_file(
        name,
        &format!("{{provider: {{local: {{nodes: real, {local}}}}}, {rest}, pools: [{{name: node}}]}}"),
    );
}

fn text_in(sandbox: &Sandbox, cluster: &str) -> String {
    sandbox
        .exec(&format!("--kubeconfig home/clusters/{cluster}/kubeconfig deploy/app"), "cat /text")
        .exits(0)
        .stdout
}

#[test]
fn a_registry_with_a_password_is_pulled_from_once_for_all_clusters() {
    let Some(sandbox) = sandbox() else { return };
    let Some(registry) = Registry::start(&sandbox) else { return };
    registry.push(&image_saying(&sandbox, "private"), "team/app:1");
    let image = format!("{}/team/app:1", registry.address);

    describe(&sandbox, "first", "", &pulling(&image, &registry.address, "wrong"));
    sandbox.shell("sed -i 's/{name: node}/{name: node, count: 3}/' first.yaml");
    sandbox.start("up -f first.yaml").until_it_says("401 Unauthorized");
    sandbox.write("app.yaml", pulling(&image, &registry.address, PASSWORD).replace("login", "right"));
    sandbox.settle("up -f first.yaml").exits(0).never_says(PASSWORD);
    assert_eq!(text_in(&sandbox, "first"), "private");
    assert_eq!(eventually("the log shows it", || Some(registry.downloads()).filter(|count| *count >= 3)), 3);
    sandbox.settle("down -f first.yaml --yes").exits(0);

    describe(&sandbox, "second", "", &pulling(&image, &registry.address, PASSWORD));
    sandbox.settle("up -f second.yaml").exits(0);
    assert_eq!((text_in(&sandbox, "second"), registry.downloads()), ("private".into(), 3));
    let logs = sandbox.shell("cat home/clusters/second/logs/* home/clusters/second/nodes/*/var/log/*.log");
    assert!(!logs.contains(PASSWORD));

    // A tag that has moved is seen, and a registry that is away is no obstacle.
    registry.push(&image_saying(&sandbox, "moved"), "team/app:1");
    let address = registry.address.clone();
    let pull_again = |round: &str| {
        let app = pulling(&image, &address, PASSWORD);
        sandbox.write(
            "app.yaml",
            app.replace("name: main,", &format!("name: {round}, imagePullPolicy: Always,")),
        );
        sandbox.settle("up -f second.yaml").exits(0);
        eventually("the old pod has gone", || (text_in(&sandbox, "second") == "moved").then_some(()));
    };
    pull_again("online");
    drop(registry);
    pull_again("offline");
}

/// The mirror is a double, since it must use TLS and tokens as public registries do. Its files are a real registry's.
#[test]
fn a_mirror_is_reached_through_the_proxy_with_a_token() {
    let Some(sandbox) = sandbox() else { return };
    let Some(registry) = Registry::start(&sandbox) else { return };
    registry.push(&image_saying(&sandbox, "mirrored"), "app:1");
    let storage = sandbox.path("registry/data/docker/registry/v2");
    let identity = Identity::self_signed("mirror.test");
    let scopes = Arc::new(Mutex::new(Vec::new()));
    let asked_for = scopes.clone();
    let mirror = web::serve_as(Some(&identity), move |request| {
        if let Some(query) = request.path.strip_prefix("/token?") {
            asked_for.lock().unwrap().push(query.to_owned());
            return web::response("200 OK", br#"{"token": "anonymous"}"#);
        }
        if request.header("authorization") != Some("Bearer anonymous") {
            let challenge =
                [("www-authenticate", r#"Bearer realm="https://mirror.test/token",service="mirror""#)];
            return web::response_with("401 Unauthorized", &challenge, b"");
        }
        let digest = match request.path.strip_prefix("/v2/library/app/").unwrap().split_once('/').unwrap().1 {
            "1" => std::fs::read_to_string(storage.join("repositories/app/_manifests/tags/1/current/link"))
                .unwrap(),
            digest => digest.into(),
        };
        let blob = storage.join(format!("blobs/sha256/{}/{}/data", &digest[7..9], &digest[7..]));
        web::response("200 OK", &std::fs::read(blob).unwrap())
    });
    let (proxy, tunnels) = web::tunnel_to(mirror.trim_start_matches("https://").into());
    let app = deployment("app", "").replace(IMAGE, "image: 'app:1'");
    describe(&sandbox, "test", "mirrors: {docker.io: 'https://mirror.test'}", &app);
    let authority = sandbox.write("ca.pem", &identity.certificate);
    let proxy = proxy.replace("://", "://user:proxy-password@");
    Outcome::of(sandbox.command("up -f test.yaml").env("HTTPS_PROXY", proxy).env("SSL_CERT_FILE", authority))
        .exits(0);

    assert_eq!(text_in(&sandbox, "test"), "mirrored");
    assert!(tunnels.lock().unwrap().iter().all(|address| address == "mirror.test:443"));
    assert_eq!(*scopes.lock().unwrap(), ["service=mirror&scope=repository%3Alibrary%2Fapp%3Apull"]);
    assert_eq!(
        sandbox.shell("grep -rl proxy-password home/clusters/test/*.json home/clusters/test/run || true"),
        ""
    );
    sandbox.settle("status -f test.yaml").exits(0);
}

#[test]
fn a_loaded_image_replaces_the_one_of_its_name_and_a_bad_archive_changes_nothing() {
    let Some(cluster) = Cluster::with_own_kubelet(SETTLE) else { return };
    let run = |name: &str, policy: &str| {
        let container = format!("image: app, imagePullPolicy: {policy}, command: [cat, /text]");
        cluster.write("in.yaml", job(name, "", "", "").replace(IMAGE, &container));
        cluster.settle("apply -f in.yaml").exits(0);
        cluster.kubectl(&format!("logs job/{name}"))
    };
    cluster.write("one.tar", image_saying(&cluster, "one").save("app"));
    cluster.write("two.tar", image_saying(&cluster, "two").save("app:latest"));
    cluster
        .settle("image load one.tar -f test.yaml")
        .exits(0)
        .says("loaded image docker.io/library/app:latest");
    assert_eq!([run("a", "Never"), run("b", "Always")], ["one", "one"]);

    cluster.settle("image load two.tar test.yaml -f test.yaml").exits(2).says("cannot load test.yaml");
    assert_eq!(run("c", "Always"), "one");

    // This layer is a sound archive, and no file system takes so long a name.
    let impossible = Image::busybox().with(&"x".repeat(300), &cluster.path("text"));
    cluster.write("impossible.tar", impossible.save("impossible"));
    cluster.settle("image load impossible.tar -f test.yaml").exits(1).says("cannot unpack image");
    cluster.settle("image load one.tar -f test.yaml").exits(0).never_says("not running");
    cluster.settle("up -f test.yaml --no-wait").exits(0).never_says("updating");

    cluster.settle("stop -f test.yaml").exits(0);
    cluster.settle("image load two.tar -f test.yaml").exits(0).says("the cluster is not running");
    cluster.revive();
    assert_eq!(run("d", "IfNotPresent"), "two");
}
