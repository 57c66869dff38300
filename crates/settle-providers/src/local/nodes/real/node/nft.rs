//! A wrapper between kube-proxy and `nft`, which splits a transaction that is too large for the kernel.
//!
//! A transaction is one netlink message, and in a user namespace `nft` cannot enlarge its send buffer. The
//! default of 208 KiB holds the rules of about 100 Services. The parts are ordered so that no packet meets a
//! half-made rule: first the chains, each replaced in one step, then the maps that lead to them, and last the
//! deletions.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    io::Write,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use settle_core::{Error, Result};

use super::root;
use crate::local::nodes::real::error::cannot;

/// The most elements that one statement adds to a set. Each takes about 100 bytes of the message.
const ELEMENTS_AT_ONCE: usize = 1000;

/// Runs the wrapper. Any call other than `nft -f -` is passed on to the real `nft` unchanged.
pub(crate) fn run(arguments: &[OsString]) -> Result<()> {
    if arguments != ["-f", "-"] {
        return Err(cannot("run nft")(Command::new(root::NFT).args(arguments).exec()));
    }
    let transaction = io::read_to_string(io::stdin()).map_err(cannot("read the transaction"))?;
    match commit(&transaction)? {
        Outcome::Done => Ok(()),
        Outcome::TooLarge => commit_in_halves(&steps(&transaction)),
    }
}

/// Whether the kernel has taken a transaction.
enum Outcome {
    Done,
    TooLarge,
}

/// Gives one transaction to the real `nft`. Only the text of its error shows that the transaction was too
/// large.
fn commit(transaction: &str) -> Result<Outcome> {
    let run = || {
        let mut nft =
            Command::new(root::NFT).args(["-f", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        if let Some(mut input) = nft.stdin.take() {
            input.write_all(transaction.as_bytes())?;
        }
        nft.wait_with_output()
    };
    let output = run().map_err(cannot("run nft"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    if output.status.success() {
        Ok(Outcome::Done)
    } else if errors.contains("Message too long") {
        Ok(Outcome::TooLarge)
    } else {
        Err(Error::failed(errors.trim()))
    }
}

/// Commits steps that are too large together, by halving them until each part fits.
fn commit_in_halves(steps: &[String]) -> Result<()> {
    if steps.len() < 2 {
        return Err(Error::failed("one chain has more rules than the kernel takes at once"));
    }
    let (first, second) = steps.split_at(steps.len() / 2);
    for half in [first, second] {
        if matches!(commit(&half.concat())?, Outcome::TooLarge) {
            commit_in_halves(half)?;
        }
    }
    Ok(())
}

/// Splits a transaction into steps that have the same effect, and between any two of which the rules are
/// consistent.
fn steps(transaction: &str) -> Vec<String> {
    let mut declarations = Vec::new();
    let mut deletions = Vec::new();
    let mut chains: BTreeMap<String, String> = BTreeMap::new();
    let mut sets: BTreeMap<String, SetChanges> = BTreeMap::new();
    for line in transaction.lines() {
        // Each line is a verb, a kind of object, a family, a table, a name, and the rest.
        let words: Vec<&str> = line.splitn(6, ' ').collect();
        let object = words.get(2..5).unwrap_or_default().join(" ");
        let rest = words.get(5).unwrap_or(&"");
        let line = format!("{line}\n");
        match words[..] {
            ["flush", "chain", ..] | [_, "rule", ..] => chains.entry(object).or_default().push_str(&line),
            ["add", "element", ..] => sets.entry(object).or_default().add(rest),
            ["flush", "set" | "map", ..] | [_, "element", ..] => {
                sets.entry(object).or_default().0.push(Edit::Other(line))
            }
            ["delete", ..] => deletions.push(line),
            _ => declarations.push(line),
        }
    }
    let sets = sets.iter().flat_map(|(set, changes)| changes.steps(set));
    declarations.into_iter().chain(chains.into_values()).chain(sets).chain(deletions).collect()
}

/// The edits that a transaction makes to one set or map, in order.
#[derive(Default)]
struct SetChanges(Vec<Edit>);

/// One statement about a set or map.
enum Edit {
    /// Elements to add in a single statement, which takes far less room than one statement for each.
    Add(Vec<String>),
    /// Any other line, kept as it is.
    Other(String),
}

impl SetChanges {
    /// Adds an element, given as `{ element }`, to the last statement if that has room.
    fn add(&mut self, braced_element: &str) {
        let element = braced_element.trim_matches(['{', '}', ' ']).to_owned();
        match self.0.last_mut() {
            Some(Edit::Add(elements)) if elements.len() < ELEMENTS_AT_ONCE => elements.push(element),
            _ => self.0.push(Edit::Add(vec![element])),
        }
    }

    /// Returns the edits as steps. A flush shares its step with the statement after it, so that the set is
    /// never seen empty.
    fn steps(&self, set: &str) -> Vec<String> {
        let mut steps: Vec<String> = Vec::new();
        for edit in &self.0 {
            let statement = match edit {
                Edit::Add(elements) => format!("add element {set} {{ {} }}\n", elements.join(", ")),
                Edit::Other(line) => line.clone(),
            };
            match steps.last_mut() {
                Some(step) if step.starts_with("flush") && step.lines().count() == 1 => {
                    step.push_str(&statement)
                }
                _ => steps.push(statement),
            }
        }
        steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_step_leaves_a_chain_or_a_map_empty() {
        let transaction = "\
add table ip k
add map ip k ips { type ipv4_addr : verdict ; }
flush map ip k ips
add chain ip k a
flush chain ip k a
add element ip k ips { 10.0.0.1 : goto a }
add chain ip k b
flush chain ip k b
delete chain ip k old
add rule ip k a goto b
add element ip k ips { 10.0.0.2 : goto b }
add rule ip k b accept
";
        assert_eq!(
            steps(transaction),
            [
                "add table ip k\n",
                "add map ip k ips { type ipv4_addr : verdict ; }\n",
                "add chain ip k a\n",
                "add chain ip k b\n",
                "flush chain ip k a\nadd rule ip k a goto b\n",
                "flush chain ip k b\nadd rule ip k b accept\n",
                "flush map ip k ips\nadd element ip k ips { 10.0.0.1 : goto a, 10.0.0.2 : goto b }\n",
                "delete chain ip k old\n",
            ]
        );
    }
}
