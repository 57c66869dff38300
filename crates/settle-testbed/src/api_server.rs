//! Extra API servers on the etcd of a local cluster, each with its own hostname and address.

use std::{
    fs,
    process::{Command, Stdio},
};

use crate::{Cluster, Outcome, guardian::Guardian, skip};

/// The script that runs an API server until its standard input closes. `$0` is the hostname, from which an
/// API server derives the name of its lease.
const RUN: &str = r#"
echo "$0" >/proc/sys/kernel/hostname || hostname "$0"
"$@" </dev/null &
read -r _
kill -s KILL $!
wait
"#;

/// An extra API server. Dropping the value kills the server with SIGKILL.
pub struct ApiServer {
    _guardian: Guardian,
}

/// Returns a command that runs its arguments in a namespace where they may set the hostname.
fn unshare() -> Command {
    let mut command = Command::new("unshare");
    command.args(["--uts", "--map-root-user"]);
    command
}

impl ApiServer {
    /// Starts a copy of the API server of a [`Cluster::fresh`] at `127.0.0.<number>`. Returns `None` if the
    /// test has to be skipped.
    pub fn start(cluster: &Cluster, number: u8) -> Option<Self> {
        if Outcome::of(unshare().arg("true")).code != Some(0) {
            return skip("a hostname of its own needs the right to create namespaces");
        }
        let first = cluster.state(Cluster::NAME)["processes"]["apiServer"]["pid"].to_string();
        let words = fs::read_to_string(format!("/proc/{first}/cmdline")).unwrap();
        let words = words
            .split_terminator('\0')
            .map(|word| word.replace("-address=127.0.0.1", &format!("-address=127.0.0.{number}")));
        let mut command = unshare();
        command
            .args(["sh", "-c", RUN, &format!("api-{number}")])
            .args(words)
            .current_dir(cluster.state_dir(Cluster::NAME));
        Some(Self { _guardian: Guardian::spawn(command.stdout(Stdio::null()).stderr(Stdio::null())) })
    }
}
