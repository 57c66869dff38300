//! The only functions that write to standard output and standard error.
//!
//! [`result`] and [`progress`] can block, and so are only for the thread of the [`queue`].

use std::{
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::queue;

/// A write to standard output has failed, so the program must not exit with success.
static RESULT_IS_LOST: AtomicBool = AtomicBool::new(false);

/// Writes to standard output. A failure does not end the run, which may be halfway through changing a cluster. A closed
/// pipe, as from `| head`, is not even counted as one.
pub(super) fn result(text: &str) {
    let mut stdout = io::stdout().lock();
    if let Err(error) = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
        && error.kind() != io::ErrorKind::BrokenPipe
        && !RESULT_IS_LOST.swap(true, Relaxed)
    {
        progress(&format!("error: cannot write to standard output: {error}\n"));
    }
}

/// Has `text` written to standard output, after all that has been reported so far.
pub(in crate::cli) fn queue_result(text: &str) {
    let text = text.to_owned();
    queue::push(move || result(&text));
}

/// Has each line of the log written to standard error, in its place among the events.
pub(in crate::cli) struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !queue::is_full() {
            let line = String::from_utf8_lossy(bytes).into_owned();
            queue::push(move || progress(&line));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns true if any part of the result could not be written.
pub(in crate::cli) fn is_result_lost() -> bool {
    RESULT_IS_LOST.load(Relaxed)
}

/// Writes to standard error. A failure is ignored, since there is nowhere left to report it.
pub(super) fn progress(text: &str) {
    let _ = io::stderr().lock().write_all(text.as_bytes());
}
