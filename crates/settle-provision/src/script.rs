//! The shell script that does the work on a machine, and what is needed to call it.

/// The text of `machine.sh`, which defines functions and is sent ahead of every call.
pub(crate) const SCRIPT: &str = include_str!("machine.sh");

/// The exit codes of `machine.sh` that Settle tells apart.
pub(crate) mod exit_code {
    /// The step or its check ran and failed.
    pub(crate) const FAILED: i32 = 100;
    /// Another process holds the step's lock. This is the lowest of the codes for a step that was not
    /// started.
    pub(crate) const BUSY: i32 = 101;
    /// The step's journal entry has changed since the snapshot was taken.
    pub(crate) const STALE: i32 = 102;
    /// Processes of an earlier attempt are still running.
    pub(crate) const ORPHANED: i32 = 104;
    /// The machine lacks a program that the script needs. This is the highest of the codes for a step that
    /// was not started.
    pub(crate) const UNEQUIPPED: i32 = 105;
}

/// Quotes `text` so that the shell takes it as one word.
pub(crate) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
