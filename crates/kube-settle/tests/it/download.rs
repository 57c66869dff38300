//! Fetching the control plane, from a mirror on loopback.

use std::fs;

use settle_testbed::{Outcome, Sandbox, tools, web};

use crate::SETTLE;

#[test]
fn a_bad_download_names_its_cause_and_the_next_run_recovers() {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.cluster_file("c", "{pools: []}");
    // Only etcd is missing from this cache.
    let server = tools::install(&tools::SERVER);
    let cached = sandbox.path("cache/tools");
    fs::create_dir_all(&cached).unwrap();
    std::os::unix::fs::symlink(&server, cached.join(server.file_name().unwrap())).unwrap();
    let up = |response: Vec<u8>| {
        let mirror = web::serve(move |_| response.clone()).replace("//", "//user:hunter2@");
        let mut up = sandbox.command("up -f c.yaml");
        Outcome::of(up.env("SETTLE_CACHE", "cache").env("SETTLE_MIRROR", mirror)).never_says("hunter2")
    };
    let archive = tools::archive(&tools::ETCD);

    up(web::response("503 Service Unavailable", b"")).exits(1).says("cannot download").says("503");
    up(web::response("200 OK", &archive)[..100_000].to_vec())
        .exits(1)
        .says("end of file before message length");
    let mut tampered = archive.clone();
    tampered[1000] ^= 1;
    up(web::response("200 OK", &tampered)).exits(1).says("wrong checksum").says(tools::ETCD.sha256);
    assert_eq!(sandbox.processes("c"), [""; 0]);

    up(web::response("200 OK", &archive)).exits(0).says("downloading etcd-3.4.16: 22 of 22 MiB");
    up(Vec::new()).exits(0).never_says("downloading");
}
