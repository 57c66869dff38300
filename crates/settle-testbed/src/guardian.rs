//! A process that cleans up when its standard input closes, which also happens if the test is killed.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

pub(crate) struct Guardian(Child);

impl Guardian {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        // In a group of its own, Ctrl-C does not reach it.
        Self(command.stdin(Stdio::piped()).process_group(0).spawn().unwrap())
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        let _closes_its_input = self.0.wait();
    }
}
