//! Follows the log of a container, and hands it on in whole lines, so that no secret value is split between two.

use settle_core::{ObjectId, kinds};
use tokio::time::sleep;

use crate::{ApiError, Client, Resource, backoff::Backoff, request::ApiRequest};

/// No more than this much of one container's log is read.
const MAX_LOG_BYTES: usize = 8 << 20;
/// How often a log is opened before it is given up.
const MAX_ATTEMPTS: usize = 4;
/// The kubelet sends this in place of a log that it has just removed.
pub(crate) const LOG_IS_GONE: &str = "unable to retrieve container logs";

/// Passes the lines of a log to `on_lines` until the container exits. The error says why it has stopped before that.
pub async fn follow(
    client: &Client,
    pod: &ObjectId,
    container: &str,
    on_lines: impl Fn(&str),
) -> Result<(), String> {
    let path = Resource::v1(kinds::POD).path(&pod.namespace, &pod.name);
    let container: String = form_urlencoded::byte_serialize(container.as_bytes()).collect();
    let request = ApiRequest::get(format!("{path}/log?container={container}&follow=true")).accepting("*/*");
    let mut lines = Lines::default();
    let mut backoff = Backoff::default();
    let mut attempts = 0;
    loop {
        attempts += 1;
        match read(client, &request, &mut lines, &on_lines).await {
            Ok(()) if lines.received > MAX_LOG_BYTES => {
                return Err(format!("it is longer than {} MiB", MAX_LOG_BYTES >> 20));
            }
            Ok(()) => return Ok(()),
            Err(error) if error.code() == Some(404) => return Ok(()),
            Err(error) if error.code() == Some(403) || attempts == MAX_ATTEMPTS => {
                return Err(error.to_string());
            }
            Err(_) => sleep(backoff.pause()).await,
        }
    }
}

/// Reads the log from its start, to its end or to the limit.
async fn read(
    client: &Client,
    request: &ApiRequest,
    lines: &mut Lines,
    on_lines: &impl Fn(&str),
) -> Result<(), ApiError> {
    let hand_on = |bytes: Vec<u8>| {
        if !bytes.is_empty() && !bytes.starts_with(LOG_IS_GONE.as_bytes()) {
            on_lines(&String::from_utf8_lossy(&bytes));
        }
    };
    let mut response = client.open_stream(request).await?;
    let mut position = 0;
    while let Some(chunk) = response.chunk().await? {
        hand_on(lines.push(&chunk, position));
        position += chunk.len();
        if position > MAX_LOG_BYTES {
            return Ok(());
        }
    }
    hand_on(std::mem::take(&mut lines.unfinished));
    Ok(())
}

/// Puts the pieces of a log together, of which some may come twice.
#[derive(Default)]
struct Lines {
    /// How many bytes of the log have been seen.
    received: usize,
    unfinished: Vec<u8>,
}

impl Lines {
    /// Takes in the piece of the log that starts at `position`, and returns the lines that it completes.
    fn push(&mut self, piece: &[u8], position: usize) -> Vec<u8> {
        let new = piece.get(self.received - position..).unwrap_or_default();
        self.received += new.len();
        let Some(last_break) = new.iter().rposition(|byte| *byte == b'\n') else {
            self.unfinished.extend(new);
            return Vec::new();
        };
        let (complete, rest) = new.split_at(last_break + 1);
        [std::mem::replace(&mut self.unfinished, rest.into()).as_slice(), complete].concat()
    }
}

#[test]
fn a_log_that_is_read_again_gives_each_line_once_and_whole() {
    let mut lines = Lines::default();
    assert_eq!(lines.push(b"one\nt", 0), b"one\n");
    assert_eq!(lines.push(b"w", 5), b"");
    assert_eq!(lines.push(b"on", 0), b"");
    assert_eq!(lines.push(b"e\ntwo\nthree\nf", 2), b"two\nthree\n");
    assert_eq!(lines.unfinished, b"f");
}
