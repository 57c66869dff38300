//! Runs the commands of the tutorial, exactly as it has them.

use std::{env, fs, path::Path};

use settle_testbed::{Outcome, Sandbox, tools};

use crate::SETTLE;

/// Returns the contents of each fenced block in this language.
fn blocks<'a>(markdown: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = markdown.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn its_commands_do_what_it_says() {
    let Some(()) = tools::provide_real_nodes() else { return };
    for package in [tools::ETCD, tools::SERVER, tools::CADDY] {
        tools::install(&package);
    }
    let tutorial = fs::read_to_string(tools::workspace().join("docs/tutorial.md")).unwrap();
    let sandbox = Sandbox::new(SETTLE);
    sandbox.write("tutorial.sh", blocks(&tutorial, "sh").concat());

    let programs = [Path::new(SETTLE).parent().unwrap().to_owned(), tools::install(&tools::CLIENT)];
    let path =
        env::join_paths(programs.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
    let run = Outcome::of(sandbox.program(Path::new("bash"), "-e tutorial.sh").env("PATH", path)).exits(0);

    // Times and names differ from run to run, but these lines do not, so the tutorial must show them as they are printed.
    let shown = blocks(&tutorial, "text").concat();
    let mut printed = run.stdout.as_str();
    for line in [
        "4 objects, 4 edges",
        "4 created, 0 updated, 0 unchanged",
        "The shop is open",
        "no writes, 4 unchanged",
        "restart deployment/web in shop (shop.yaml:1): since configmap/web changed",
        "0 created, 2 updated, 2 unchanged",
        "The shop is closed",
        "exit code 3",
        "0 created, 1 updated, 3 unchanged",
        "Down in",
    ] {
        assert!(shown.contains(line), "the tutorial does not show `{line}`");
        printed =
            printed.split_once(line).unwrap_or_else(|| panic!("`{line}` is not next in:\n{}", run.stdout)).1;
    }
    run.says("| Error: unknown flag: --lisen");
    assert_eq!(sandbox.processes("tutorial"), [""; 0]);
}
