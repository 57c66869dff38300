//! The commands and flags, as `--help` shows them.

use settle_testbed::Sandbox;

use crate::SETTLE;

/// The names under `Commands:` in a help text, without the `help` command that every level has.
fn subcommands(help: &str) -> Vec<&str> {
    let section = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let lines = section.take_while(|line| !line.is_empty());
    // A description that has been wrapped goes on in a line with a deeper indent.
    let entries = lines.filter(|line| !line.starts_with("   "));
    entries.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect()
}

/// Checks the help of the command with these words, and of every command below it.
fn check_help(sandbox: &Sandbox, words: &[&str]) {
    let help = sandbox.settle(&format!("{} --help", words.join(" "))).exits(0).stdout;
    let name = [&["settle"], words].concat().join("-");
    insta::assert_snapshot!(name, help, "--help");
    for subcommand in subcommands(&help) {
        check_help(sandbox, &[words, &[subcommand]].concat());
    }
}

#[test]
fn every_command_keeps_its_help() {
    check_help(&Sandbox::new(SETTLE), &[]);
}

#[test]
fn what_the_help_leaves_out_is_still_accepted() {
    let sandbox = Sandbox::new(SETTLE);
    // An unknown word before `--help` is a usage error, so success shows that the words are known.
    sandbox.settle("plan --no-such-flag --help").exits(2);
    for words in ["manual --markdown", "simulate-nodes", "apply --logs off", "wait --all", "status --all"] {
        sandbox.settle(&format!("{words} --help")).exits(0);
    }
    sandbox.settle("--version").exits(0).says(concat!("settle ", env!("CARGO_PKG_VERSION")));
}

#[test]
fn the_man_page_describes_the_options_that_the_short_help_leaves_out() {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.settle("-h").exits(0).never_says("The user to impersonate");
    sandbox.settle("manual").exits(0).says("The user to impersonate");
}
