//! Real nodes: what runs on them, how their pools change, and what they leave behind.

use std::{fs, path::Path};

use settle_testbed::{
    Machine, Running, Sandbox, eventually,
    images::{Image, TOOLS},
    manifests::*,
    tools,
};

use crate::SETTLE;

/// Writes `test.yaml`, for real nodes with BusyBox as the tools image. `app.yaml` is its only addon.
pub(crate) fn describe(sandbox: &Sandbox, local: &str, spec: &str, app: &str) {
    if !sandbox.path("tools.tar").exists() {
        sandbox.write("tools.tar", Image::busybox().save(TOOLS));
    }
    sandbox.write("app.yaml", app);
    let provider = format!("provider: {{local: {{nodes: real, images: [tools.tar], {local}}}}}");
    let addons = "addons: [{name: app, manifests: [app.yaml]}]";
    sandbox.cluster_file("test", &format!("{{{provider}, ready: {{stableFor: 0}}, {addons}, {spec}}}"));
}

/// A Deployment that answers with the name of its pod, and a Service for it with these further fields.
pub(crate) fn web(pod: &str, service: &str) -> String {
    let serve = "command: [sh, -c, 'hostname >/tmp/index.html; echo serving; exec httpd -f -p 8080 -h /tmp'], \
                 readinessProbe: {periodSeconds: 1, httpGet: {port: 8080}}";
    let spec = format!(
        "spec: {{selector: {{app: web}}, ports: [{{port: 80, targetPort: 8080, nodePort: 30080}}], {service}}}"
    );
    workload("Deployment", "web", "", serve, pod) + &object("v1", "Service", "web", &spec)
}

fn on(node: &str) -> String {
    format!("nodeSelector: {{kubernetes.io/hostname: {node}}}")
}

fn assert_down_leaves_nothing(machine: &Machine) {
    let processes = machine.processes("test");
    let cgroups: Vec<String> = {
        let nodes = fs::read_to_string(machine.state_dir("test").join("nodes.json")).unwrap();
        nodes.split('"').filter(|word| word.starts_with("/sys/fs/cgroup")).map(String::from).collect()
    };
    machine.settle("down -f test.yaml --yes").exits(0);
    let is_running = |pid: &&String| {
        fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("(zombie)"))
    };
    assert_eq!(processes.iter().filter(is_running).collect::<Vec<_>>(), [""; 0]);
    assert!(!cgroups.iter().any(|cgroup| Path::new(cgroup).exists()));
    assert_eq!(fs::read_dir(machine.path("home/clusters")).unwrap().count(), 0);
    assert!(!machine.root_shell("cat /proc/self/mountinfo").contains("home/clusters"));
}

#[test]
fn an_ordinary_user_gets_what_kind_gives_on_three_nodes() {
    let Some(machine) = Machine::with_user(SETTLE) else { return };
    let claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    let client = "command: [sh, -c, 'trap \"echo stopped >>/data/log; exit\" TERM; echo started >>/data/log; sleep 9999 & wait'], \
                  securityContext: {runAsUser: 1234}, volumeMounts: [{name: v, mountPath: /data}], \
                  readinessProbe: {periodSeconds: 1, exec: {command: [test, -f, /data/log]}}";
    let volume =
        format!("volumes: [{{name: v, persistentVolumeClaim: {{claimName: data}}}}], {}", on("node-3"));
    let app = web(&on("node-2"), "type: LoadBalancer")
        + &workload("Deployment", "client", "", client, &volume)
        + &object("v1", "PersistentVolumeClaim", "data", claim);
    describe(&machine, "ports: [{host: 8080, node: 30080}]", "pools: [{name: node, count: 3}]", &app);
    machine.settle("up -f test.yaml").exits(0).says("service/web in default is at http://127.0.0.1:8080");

    let pod = machine.kubectl("get pods -l app=web -o jsonpath={.items[0].metadata.name}") + "\n";
    let balancer = machine.kubectl("get service web -o jsonpath={.status.loadBalancer.ingress[0].ip}");
    let fetch =
        |host: &str| machine.exec("deploy/client", &format!("wget -qO- http://{host}")).exits(0).stdout;
    assert_eq!([fetch("web"), fetch("web.default.svc.cluster.local"), fetch(&balancer)], [&*pod; 3]);
    assert_eq!(machine.shell("curl --silent http://127.0.0.1:8080"), pod);
    assert_eq!(machine.kubectl("logs deploy/web"), "serving\n");
    let mut forward = Running::start(&mut machine.kubectl_command("port-forward service/web 8081:80"));
    forward.until_it_says("Forwarding from 127.0.0.1:8081");
    assert_eq!(machine.shell("curl --silent http://127.0.0.1:8081"), pod);
    drop(forward);

    machine.settle("stop -f test.yaml").exits(0);
    assert_eq!(machine.processes("test"), [""; 0]);
    machine.settle("status -f test.yaml").exits(3).says("run `settle up`");
    machine.settle("up -f test.yaml").exits(0).says("no writes");
    assert_eq!(machine.shell("curl --silent http://127.0.0.1:8080"), pod);
    let log =
        || Some(machine.exec("deploy/client", "cat /data/log").stdout).filter(|log| log.lines().count() == 3);
    assert_eq!(eventually("it has started again", log), "started\nstopped\nstarted\n");

    let crash = "command: [sh, -c, 'echo no database; exit 3'], readinessProbe: {exec: {command: ['false']}}";
    let absent = deployment("absent", "").replace(IMAGE, "image: settle.local/absent");
    machine.write("broken.yaml", workload("Deployment", "crash", "", crash, "") + &absent);
    let mut apply = machine.start("apply -f broken.yaml");
    apply.until_it_says("| no database");
    apply.until_it_says("settle.local/absent:latest: not found");
    drop(apply);

    assert_ne!(machine.root_shell("find home -uid 5001233"), "");
    assert_down_leaves_nothing(&machine);
}

#[test]
fn pools_grow_shrink_and_upgrade_and_their_pods_carry_on() {
    let Some(machine) = Machine::new(SETTLE) else { return };
    [tools::OLD_SERVER, tools::OLD_NODE].iter().for_each(|package| drop(tools::install(package)));
    let agent = workload("DaemonSet", "agent", "", "", "");
    let up = |spec: &str| {
        describe(&machine, "ports: [{host: 80, node: 30080}]", spec, &(web("", "type: NodePort") + &agent));
        machine.settle("up -f test.yaml --yes").exits(0);
        let pod = machine.shell("curl --silent --fail http://127.0.0.1");
        machine.get(&format!("pod {pod}"))["spec"]["nodeName"].clone()
    };
    assert_eq!(up("version: 1.33.4, pools: [{name: old}]"), "old-1");

    let special = "{name: special, labels: {gpu: 'yes'}, taints: [{key: gpu, effect: NoSchedule}]}";
    let pools = format!("pools: [{{name: new}}, {special}]");
    assert_eq!(up(&format!("version: 1.33.4, {pools}")), "new-1");
    assert_eq!(machine.kubectl("get nodes -l gpu=yes -o jsonpath={.items[*].spec.taints[*].key}"), "gpu");
    assert!(!machine.state_dir("test").join("nodes/old-1").exists());
    assert_eq!(machine.kubectl("get pods -l app=agent -o jsonpath={.items[*].spec.nodeName}"), "new-1");

    let on_its_disk = machine.write("home/clusters/test/nodes/special-1/data", "");
    machine.kubectl("delete node special-1");

    assert_eq!(up(&format!("version: 1.34.3, {pools}")), "new-1");
    assert_eq!(
        machine.kubectl("get nodes -o jsonpath={.items[*].status.nodeInfo.kubeletVersion}"),
        "v1.34.3 v1.34.3"
    );
    assert!(on_its_disk.exists());
    assert_down_leaves_nothing(&machine);
}

#[test]
fn as_root_limits_hold_and_the_machine_is_out_of_reach() {
    let Some(machine) = Machine::new(SETTLE) else { return };
    let settings = "cat /proc/sys/vm/overcommit_memory /proc/sys/kernel/panic /proc/sys/kernel/panic_on_oops \
                    /proc/sys/net/ipv4/ip_forward; hostname; ip -brief link; nft list ruleset";
    let before = machine.root_shell(settings);
    let container = "resources: {limits: {memory: 32Mi}}, securityContext: {privileged: true}, \
                     volumeMounts: [{name: v, mountPath: /node}]";
    describe(
        &machine,
        "",
        "",
        &workload("Deployment", "app", "", container, "volumes: [{name: v, hostPath: {path: /}}]"),
    );
    let up = machine.settle("up -f test.yaml").exits(0);
    assert_eq!(machine.root_shell(settings), before);

    machine
        .exec("deploy/app", &format!("test -d /node/tmp; test ! -e /node{}", machine.path("").display()))
        .exits(0);
    machine.exec("deploy/app", "touch /node/usr/intruder").exits(1).says("Read-only file system");
    // Which of the two holds depends on the machine's cgroups. Settle must say so if it is the second.
    let greedy = machine.exec("deploy/app", "dd if=/dev/zero of=/dev/null bs=100M count=1");
    assert_eq!(greedy.code == Some(0), up.stderr.contains("limits are not enforced"), "{greedy}");
}

#[test]
fn a_volume_goes_with_its_claim() {
    let Some(cluster) = settle_testbed::Cluster::with_own_kubelet(SETTLE) else { return };
    let claim = "spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Mi}}}";
    cluster.write("in.yaml", object("v1", "PersistentVolumeClaim", "data", claim));
    cluster.settle("apply -f in.yaml").exits(0);
    let volume = cluster.kubectl("get pvc data -o jsonpath={.spec.volumeName}");
    let folder = cluster.state_dir("test").join("volumes").join(&volume);
    assert!(folder.is_dir());
    cluster.kubectl("delete pvc data");
    eventually("the volume has gone", || (!cluster.has(&format!("pv {volume}"))).then_some(()));
    assert!(!folder.exists());
}

#[test]
fn a_claim_that_an_empty_folder_cannot_serve_stays_unbound_and_says_why() {
    let Some(cluster) = settle_testbed::Cluster::with_own_kubelet(SETTLE) else { return };
    let claim = |name: &str, fields: &str| {
        let spec = format!(
            "spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Mi}}}}, {fields}}}"
        );
        object("v1", "PersistentVolumeClaim", name, &spec)
    };
    let copy = claim("copy", "dataSource: {kind: PersistentVolumeClaim, name: original}");
    cluster.write("in.yaml", claim("original", "") + &copy + &claim("disk", "volumeMode: Block"));
    let mut apply = cluster.start("apply -f in.yaml");
    apply.until_it_says("cannot fill a volume from a data source");
    apply.until_it_says("has no block volumes");
    assert_eq!(cluster.kubectl("get pvc copy disk -o jsonpath={.items[*].status.phase}"), "Pending Pending");
}
