//! What can reach a cluster with real nodes, and what its pods can reach.

use settle_testbed::{Machine, eventually, machine::ADDRESS, manifests::*, tools};

use crate::{
    SETTLE,
    real_nodes::{describe, web},
};

/// Starts a web server and a name server at another address of the machine, and one more on its loopback address.
fn start_the_outside(machine: &Machine) {
    let coredns = tools::install(&tools::COREDNS).join("coredns");
    machine.write("outside/index.html", "outside");
    machine.write(
        "Corefile",
        format!(".:53 {{\n bind 127.0.0.53\n hosts {{\n {ADDRESS} outside.test\n }}\n}}\n"),
    );
    machine.replace("/etc/resolv.conf", "nameserver 127.0.0.53\n");
    machine.start_in_background(&coredns.display().to_string());
    machine.start_in_background(&format!("busybox httpd -f -h outside -p {ADDRESS}:80"));
    machine.start_in_background("busybox httpd -f -h outside -p 127.0.0.1:81");
    let answers = "curl --silent --fail http://outside.test && curl --silent --fail http://127.0.0.1:81";
    eventually("the outside is up", || (machine.try_root_shell(answers).code == Some(0)).then_some(()));
}

fn assert_pods_reach_out_but_not_to_loopback(machine: &Machine) {
    assert_eq!(machine.exec("deploy/app", "wget -qO- http://outside.test").exits(0).stdout, "outside");
    for address in
        ["10.99.0.1:81", "10.99.1.1:81", "10.99.0.1:3128", "10.99.0.1:5000/v2/x/manifests/1?ns=127.0.0.1:81"]
    {
        let attempt = machine.exec("deploy/app", &format!("timeout 2 wget -SO- 'http://{address}'"));
        assert_ne!(attempt.never_says("HTTP/1.").code, Some(0));
    }
}

#[test]
fn without_a_tun_device_pods_reach_out_through_the_gateway() {
    let Some(machine) = Machine::with_user(SETTLE) else { return };
    machine.hide("/dev/net/tun");
    start_the_outside(&machine);
    describe(&machine, "", "", &deployment("app", ""));
    machine.settle("up -f test.yaml").exits(0).never_says("pasta");
    assert_pods_reach_out_but_not_to_loopback(&machine);
}

#[test]
fn with_a_tun_device_pods_reach_out_through_pasta() {
    let Some(machine) = Machine::with_user(SETTLE) else { return };
    // The device is the machine's own, but with the mode that it has on most distributions.
    machine.root_shell("mount -t tmpfs tmpfs /dev/net && mknod -m 666 /dev/net/tun c 10 200");
    start_the_outside(&machine);
    describe(&machine, "", "", &deployment("app", ""));
    machine.settle("up -f test.yaml").exits(0).says("starting pasta").never_says("does not work");
    assert_pods_reach_out_but_not_to_loopback(&machine);

    let coredns = tools::install(&tools::COREDNS).join("coredns");
    machine.write("Other", format!(".:53 {{\n bind {ADDRESS}\n hosts {{\n 192.0.2.9 udp.test\n }}\n}}\n"));
    machine.start_in_background(&format!("{} -conf Other", coredns.display()));
    let ask = || machine.exec("deploy/app", &format!("nslookup -type=a udp.test. {ADDRESS}")).stdout;
    eventually("a datagram gets out", || ask().contains("192.0.2.9").then_some(()));
}

#[test]
fn two_clusters_run_side_by_side_on_loopback_and_closed_to_other_users() {
    let Some(machine) = Machine::new(SETTLE) else { return };
    describe(&machine, "ports: [{host: 8080, node: 30080}]", "", &web("", "type: NodePort"));
    machine.settle("up -f test.yaml").exits(0);
    machine.shell("sed 's/name: test/name: other/' test.yaml >other.yaml");
    machine.settle("up -f other.yaml").exits(2).says("other.yaml:4").says("cannot publish port 8080");
    assert!(!machine.state_dir("other").exists());
    machine.shell("sed -i s/8080/8081/ other.yaml");
    machine.settle("up -f other.yaml").exits(0);
    let answer = |port: u16| machine.shell(&format!("curl --silent --fail http://127.0.0.1:{port}"));
    assert_ne!(answer(8080), answer(8081));

    let sockets = machine.root_shell("ss --no-header --numeric --listening --tcp --udp");
    let addresses: Vec<&str> = sockets.lines().map(|line| line.split_whitespace().nth(4).unwrap()).collect();
    assert!(
        addresses.len() >= 12 && addresses.iter().all(|address| address.starts_with("127.0.0.1:")),
        "{sockets}"
    );
    assert_eq!(machine.root_shell("ss --no-header --listening --unix | grep @ || true"), "");
    machine.root_shell("chmod 755 . home home/clusters");
    let init =
        machine.root_shell("grep -o 'pid\":[0-9]*' home/clusters/test/run/node-node-1.init | cut -d: -f2");
    let containerd = format!("/proc/{}/root/run/containerd/containerd.sock", init.trim());
    for socket in
        ["home/clusters/test/run/tunnel.sock", "home/clusters/test/nodes/node-1/agent.sock", &containerd]
    {
        machine.root_shell(&format!("test -S {socket}"));
        let as_another_user = format!("setpriv --reuid 54322 --regid 54322 --clear-groups stat {socket}");
        machine.try_root_shell(&as_another_user).exits(1).says("Permission denied");
    }

    machine.shell("sed -i s/8080/8082/ test.yaml");
    let moved = machine.settle("up -f test.yaml").exits(0).says("http://127.0.0.1:8082");
    moved.never_says("starting node");
    machine.settle("down -f other.yaml --yes").exits(0);
    assert!(answer(8082).starts_with("web-"));
}

#[test]
fn five_hundred_services_work_after_a_restart() {
    let Some(machine) = Machine::with_user(SETTLE) else { return };
    let service = |index: usize| {
        object(
            "v1",
            "Service",
            &format!("s{index}"),
            "spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}",
        )
    };
    let services: String = (1..=500).map(service).collect();
    describe(&machine, "", "", &(web("", "type: NodePort") + &deployment("client", "") + &services));
    machine.settle("up -f test.yaml").exits(0);
    machine.settle("stop -f test.yaml").exits(0);
    machine.settle("up -f test.yaml").exits(0);
    let ask_all = "for index in $(seq 500); do timeout 2 wget -qO- http://s$index.default.svc.cluster.local.; done | wc -l";
    eventually("all answer", || {
        (machine.exec("deploy/client", ask_all).stdout.trim() == "500").then_some(())
    });
}
