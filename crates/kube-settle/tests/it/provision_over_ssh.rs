//! The same steps on hosts with a real sshd, and what only a machine of its own can show.

use std::fs;

use settle_testbed::{Hosts, Outcome, eventually};

use crate::{
    SETTLE,
    provision::{AWKWARD, kill_at_seeded_points, traced_steps},
};

const ON_H1: &str = "provision -f metal.yaml --host h1";

fn file(hosts: &Hosts, ssh: &str, steps: &str) {
    let machines = "[{name: h1, roles: [control-plane]}, {name: h2}, {name: h3}]";
    hosts.cluster_file("metal", &format!("{{provider: {{hosts: {{ssh: {{configFile: ssh_config, {ssh}}}, machines: {machines}}}}}, provision: [{steps}]}}"));
}

#[test]
fn a_kill_never_repeats_or_skips_a_step_and_neither_does_a_second_run() {
    let Some(hosts) = Hosts::start(SETTLE, 1, false) else { return };
    file(&hosts, "", &traced_steps("trail${ROUND}").replace("name: s", "name: r${ROUND}s"));
    let start = |round: usize| hosts.start(&format!("{ON_H1} --set ROUND={round}"));
    kill_at_seeded_points(start, |round| hosts.on("h1", &format!("cat trail{round}; rm -r /var/lib/settle")));
    [start(9999), start(9999)].into_iter().for_each(|run| drop(run.finish().exits(0)));
    assert_eq!(hosts.on("h1", "cat trail9999"), "<1><2><3><4>");
}

#[test]
fn steps_outlast_a_dropped_connection_and_a_reboot_through_a_jump_host_and_sudo() {
    let Some(hosts) = Hosts::start(SETTLE, 2, false) else { return };
    let steps = "{name: cut, env: {V: '${V}'}, run: 'printf %s \"$V\" >>/run/got; id -u >>/run/trail; hang-up'}, \
                 {name: kernel, reboot: true, run: 'cp /run/boot_id /run/old; echo kernel >>/run/trail', check: 'test -e /run/old && ! cmp /run/old /run/boot_id'}, \
                 {name: after, run: 'echo $SETTLE_HOST >>/run/trail'}";
    file(&hosts, "user: admin, jump: h2", steps);
    Outcome::of(hosts.command(ON_H1).env("V", AWKWARD)).exits(0).says("cannot be reached").says("rebooting");
    assert_eq!(
        [hosts.on("h1", "cat /run/got"), hosts.on("h1", "cat /run/trail")],
        [AWKWARD, "0\nkernel\nh1\n"]
    );
}

#[test]
fn no_hosts_failure_hides_anothers_and_host_keys_are_verified() {
    let Some(hosts) = Hosts::start(SETTLE, 3, false) else { return };
    file(
        &hosts,
        "",
        "{name: picky, run: 'touch ran; [ $SETTLE_HOST = h3 ] || { echo not $SETTLE_HOST; exit 1; }'}",
    );
    hosts
        .settle("up -f metal.yaml")
        .exits(1)
        .says("2 of 3 hosts failed")
        .says("| not h1")
        .says("| not h2")
        .says("done       h3: picky");

    hosts.on("h1", "rm ran");
    let known = fs::read_to_string(hosts.known_hosts()).unwrap();
    let lines: Vec<&str> = known.lines().collect();
    hosts.write("mine", format!("{}\n{}\n", lines[2].replace(".13 ", ".12 "), lines[2]));
    file(&hosts, "knownHostsFile: mine", "{name: second, run: touch ran-too}");
    let outcome = hosts
        .settle("up -f metal.yaml")
        .exits(1)
        .says("host h1: its host key, or its jump host's, is not known")
        .says("accept the key");
    outcome.says("host h2: its host key has changed").says("ssh-keygen");
    assert_eq!(
        ["h1", "h2", "h3"].map(|host| hosts.try_on(host, "test -e ran-too").code),
        [Some(1), Some(1), Some(0)]
    );
}

#[test]
fn a_cloned_journal_and_a_marker_that_survived_a_reimage_do_not_count() {
    let Some(hosts) = Hosts::start(SETTLE, 2, false) else { return };
    let once = format!("{SETTLE} provision --once boot --sentinel /run/complete -- echo ran");
    assert_eq!([hosts.on("h1", &once), hosts.on("h1", &once)], ["ran\n", ""]);
    let image = hosts.path("image.tar").display().to_string();
    hosts.on("h1", &format!("tar -C /var/lib -cf {image} settle"));
    let clone = hosts.try_on("h2", &format!("tar -C /var/lib -xf {image}; {once}"));
    assert_eq!(clone.exits(0).says("was written on another machine").stdout, "ran\n");

    assert_eq!(hosts.on("h1", &format!("rm -r /var/lib/settle; {once}")), "");
    let reimaged = hosts.try_on("h1", &format!("echo 0123456789abcdef >/etc/machine-id; {once}"));
    assert_eq!(reimaged.exits(0).says("/run/complete was written on another machine").stdout, "ran\n");

    hosts.cluster_file("self", "{provision: [{name: kernel, reboot: true, run: echo one >>/run/trail}, {name: after, run: echo two >>/run/trail}]}");
    let provision = format!("{SETTLE} provision -f {}", hosts.path("self.yaml").display());
    let boot = hosts.on("h2", "cat /run/boot_id");
    hosts.try_on("h2", &provision);
    eventually("it has rebooted", || (hosts.try_on("h2", "cat /run/boot_id").stdout != boot).then_some(()));
    assert_eq!(
        hosts.on("h2", &format!("cat /run/trail; {provision} >/dev/null; cat /run/trail")),
        "one\none\ntwo\n"
    );
}
