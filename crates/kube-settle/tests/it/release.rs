//! The script that installs a release archive, as the GitHub Action does.

use std::{env::consts::ARCH, fs};

use settle_testbed::{Outcome, Sandbox, tools};

use crate::SETTLE;

#[test]
fn an_archive_is_installed_only_if_its_checksum_is_right() {
    let sandbox = Sandbox::new(SETTLE);
    // The archive has the name and the layout that `cargo binstall` is told of.
    let manifest = fs::read_to_string(tools::workspace().join("crates/kube-settle/Cargo.toml")).unwrap();
    let template = |key: &str| {
        let value =
            manifest.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim_matches([' ', '=', '"']);
        let target = format!("{ARCH}-unknown-linux-gnu");
        value
            .replace("{ repo }/", "")
            .replace("{ version }", "1.2.3")
            .replace("{ target }", &target)
            .replace("{ bin }", "settle")
    };
    let (archive, program) = (template("pkg-url"), template("bin-dir"));
    sandbox.write(&program, "the program");
    sandbox.write(&archive, "");
    sandbox.shell(&format!("tar -czf {archive} {program} && sha256sum {archive} >{archive}.sha256"));
    let install = |version: &str, prefix: &str| {
        let url = format!("file://{}", sandbox.path("releases/download/v1.2.3").display());
        Outcome::of(
            sandbox.program(&tools::workspace().join("scripts/install"), "").args([&url, version, prefix]),
        )
    };

    install("1.2.3", "a prefix").exits(0);
    assert_eq!(fs::read_to_string(sandbox.path("a prefix/bin/settle")).unwrap(), "the program");

    install("1.2.4", "refused").exits(1).says("cannot download settle-1.2.4-");
    sandbox.write(&program, "another program");
    sandbox.shell(&format!("tar -czf {archive} {program}"));
    install("1.2.3", "refused").exits(1).says("has the wrong checksum");
    assert!(!sandbox.path("refused").exists());
}
