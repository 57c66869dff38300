//! Does all printing on a thread of its own, in order.
//!
//! A write blocks for as long as its reader does not read, as under a pager or a log collector that is stuck. The run must
//! go on meanwhile, so that it can still meet its deadline, answer a signal and give back its lease.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

use tokio::{sync::oneshot, time::timeout};

/// How many lines of the log may wait to be written. Later ones are dropped.
const MAX_QUEUED_LOG_LINES: usize = 100_000;
/// Output that has not moved for this long is stuck.
const STALL: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce() + Send>;

static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = mpsc::channel::<Job>();
    thread::spawn(move || {
        for job in jobs {
            job();
            QUEUED.fetch_sub(1, Relaxed);
        }
    });
    sender
});
/// How many jobs are waiting or under way.
static QUEUED: AtomicUsize = AtomicUsize::new(0);

/// Has `job` done once all earlier ones are.
pub(super) fn push(job: impl FnOnce() + Send + 'static) {
    QUEUED.fetch_add(1, Relaxed);
    // This fails only if the thread has panicked, and `flush` reports that.
    let _ = JOBS.send(Box::new(job));
}

/// Returns true if output that can be done without should be dropped, because nothing has been read for a long time.
pub(super) fn is_full() -> bool {
    QUEUED.load(Relaxed) >= MAX_QUEUED_LOG_LINES
}

/// Waits until all that has been pushed is written, and returns false if it never will be.
pub(in crate::cli) async fn flush() -> bool {
    let (done, is_done) = oneshot::channel();
    push(move || done.send(()).unwrap_or_default());
    is_done.await.is_ok()
}

/// Does the same as [`flush`], but gives up as soon as the output stops moving.
pub(in crate::cli) async fn flush_unless_stuck() -> bool {
    let mut flushed = Box::pin(flush());
    loop {
        let queued = QUEUED.load(Relaxed);
        match timeout(STALL, &mut flushed).await {
            Ok(is_written) => return is_written,
            Err(_) if QUEUED.load(Relaxed) >= queued => return false,
            Err(_) => {}
        }
    }
}
