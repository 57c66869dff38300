//! A child process that cleans up when its standard input closes, which also happens if the test is killed.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

/// A child process that waits for its standard input to close. Dropping the value closes the input, and waits
/// until the process has cleaned up and exited.
pub(crate) struct Guardian(Child);

impl Guardian {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        // The process gets a group of its own, so that Ctrl-C does not kill it before it has cleaned up.
        Self(command.stdin(Stdio::piped()).process_group(0).spawn().unwrap())
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        // Waiting closes the child's standard input first.
        let _ = self.0.wait();
    }
}
