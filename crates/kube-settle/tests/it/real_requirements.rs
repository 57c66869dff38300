//! Machines that lack something which real nodes need, and files that ask for the other kind of nodes.

use settle_testbed::{Cluster, Machine, Outcome, manifests::*};

use crate::{SETTLE, real_nodes::describe};

#[test]
fn all_that_is_missing_is_named_before_anything_starts() {
    let Some(machine) = Machine::with_user(SETTLE) else { return };
    for program in ["/usr/bin/newuidmap", "/usr/sbin/nft", "/usr/bin/apt-get"] {
        machine.hide(program);
    }
    machine.replace("/etc/subuid", "someone:100000:65536\n");
    machine.replace("/etc/subgid", "");
    // A /proc that is partly covered, as in an unprivileged container, keeps a user from mounting another.
    machine.hide("/proc/cpuinfo");
    machine.cluster_file("test", "{provider: {local: {nodes: real}}, pools: [{name: node, count: 17}]}");
    let refusal = machine.settle("up -f test.yaml").exits(2);
    insta::assert_snapshot!(refusal.error());
    assert!(!machine.state_dir("test").exists());
}

#[test]
fn a_program_that_is_not_installed_is_fetched_with_apt_and_without_root() {
    let Some(machine) = Machine::with_user(SETTLE) else { return };
    let control =
        "Package: nftables\nVersion: 99\nArchitecture: amd64\nMaintainer: test\nDescription: test\n";
    machine.write("package/DEBIAN/control", control);
    machine.write(
        "apt/sources.list",
        format!("deb [trusted=yes] copy:{} ./\n", machine.path("repository").display()),
    );
    let settings = format!(
        "Dir::Etc::SourceList \"{}\"; Dir::Etc::SourceParts \"/dev/null\";",
        machine.path("apt/sources.list").display()
    );
    let settings = machine.write("apt/apt.conf", settings);
    machine.root_shell(
        r#"mkdir -p package/usr/sbin repository && cp /usr/sbin/nft package/usr/sbin/
           dpkg-deb --build package repository/nftables.deb && cd repository
           { cat ../package/DEBIAN/control; echo "Filename: ./nftables.deb"; echo "Size: $(stat -c %s nftables.deb)"
             echo "SHA256: $(sha256sum nftables.deb | cut -c -64)"; } >Packages"#,
    );
    machine.hide("/usr/sbin/nft");
    describe(&machine, "", "", &deployment("app", ""));
    let up = || Outcome::of(machine.command("up -f test.yaml").env("APT_CONFIG", &settings));

    machine.root_shell("mv repository/nftables.deb .");
    up().exits(2).says("they need nftables (run `sudo apt-get install nftables`, since apt-get failed");
    machine.root_shell("mv nftables.deb repository/");
    up().exits(0).says("fetching nftables with apt");
    machine.exec("deploy/app", "nc -w 2 kubernetes.default 443 </dev/null").exits(0);
}

#[test]
fn a_cluster_keeps_its_kind_of_nodes() {
    let simulated = Cluster::fresh(SETTLE, "{}");
    simulated.cluster_file("test", "{provider: {local: {nodes: real}}}");
    simulated.settle("up -f test.yaml").exits(2).says("this cluster has simulated nodes").says("settle down");
    simulated.settle("image load test.yaml -f test.yaml").exits(2).says("has simulated nodes");
    simulated.cluster_file("test", "{}");
    simulated.put(&config_map("kept", "a: b"));
    simulated.settle("stop -f test.yaml").exits(0);
    assert_eq!(simulated.processes("test"), [""; 0]);
    simulated.revive();
    assert_eq!(simulated.get("configmap kept")["data"]["a"], "b");

    let Some(real) = Cluster::with_own_kubelet(SETTLE) else { return };
    real.cluster_file("test", "{provider: {local: {nodes: simulated}}}");
    real.settle("up -f test.yaml").exits(2).says("this cluster has real nodes");
    real.write(
        "home/clusters/test/nodes.json.keep",
        std::fs::read(real.state_dir("test").join("nodes.json")).unwrap(),
    );
    real.cluster_file("test", "{provider: {local: {nodes: auto}}}");
    real.shell("sed -i 's/\"format\": 1/\"format\": 2/' home/clusters/test/nodes.json");
    let newer = real.settle("up -f test.yaml");
    real.shell("mv home/clusters/test/nodes.json.keep home/clusters/test/nodes.json");
    newer.exits(2).says("nodes.json has format 2");
}
