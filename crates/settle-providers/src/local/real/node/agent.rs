//! Runs a node's programs from inside the node, and takes requests on a Unix socket in its root.
//!
//! If one of the programs ends, so does the agent, and with it the node. A node is therefore whole or stopped.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use settle_core::{Error, Result};
use settle_io::{files, process};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixListener, UnixStream},
    process::Command,
    task::JoinSet,
    time::timeout,
};

use super::{config, root};
use crate::local::{
    real::{cannot, connect_within, internal},
    supervisor::until,
};

const SOCKET: &str = "agent.sock";
/// How long containers get to end by themselves when the node stops.
const GRACE: Duration = Duration::from_secs(10);
const MAX_ATTEMPT: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Settings {
    pub(super) address: Ipv4Addr,
    pub(super) snapshotter: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::local::real) enum Request {
    /// Wait until DNS and Services work, pull these images by name unless their digests are the same as last
    /// time, and start the kubelet if it does not run. So no pod starts on a node that could not serve it.
    Serve { images: BTreeMap<String, String> },
    /// Let the containers end. The node runs nothing new afterwards, and is only good for killing.
    Stop,
}

/// The images that a node could not pull, each with the cause. The node serves all the same.
pub(in crate::local::real) type RefusedImages = BTreeMap<String, String>;

/// Sends a request to the agent of the node whose root is `disk`, as soon as it listens, and waits until it is done.
pub(in crate::local::real) async fn ask(disk: &Path, request: &Request) -> Result<RefusedImages> {
    let exchange = || async {
        let mut stream = BufReader::new(connect_within(disk, SOCKET).await.ok()?);
        stream.write_all(format!("{}\n", json!(request)).as_bytes()).await.ok()?;
        let mut answer = String::new();
        stream.read_line(&mut answer).await.ok()?;
        serde_json::from_str::<Result<RefusedImages, String>>(&answer).ok()
    };
    loop {
        match exchange().await {
            Some(answer) => return answer.map_err(Error::failed),
            None => tokio::time::sleep(Duration::from_millis(25)).await,
        }
    }
}

pub(in crate::local::real) fn run() -> Result<()> {
    let settings = internal::read_json(Path::new(config::AGENT))?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot("start"))?;
    runtime.block_on(async {
        let mut agent = Agent { settings, has_kubelet: false, pulled: BTreeMap::new() };
        agent.serve().await
    })
}

struct Agent {
    settings: Settings,
    has_kubelet: bool,
    pulled: BTreeMap<String, String>,
}

/// The running programs. Each task ends with the error that says why its program did.
#[derive(Default)]
struct Daemons(JoinSet<Error>);

impl Daemons {
    fn start(&mut self, name: &'static str, arguments: &[&str]) -> Result<()> {
        let log = PathBuf::from(format!("/var/log/{name}.log"));
        let output = File::create(&log).map_err(files::cannot("create", &log))?;
        let mut child = Command::new(name)
            .args(arguments)
            .stdout(output.try_clone().map_err(files::cannot("open", &log))?)
            .stderr(output)
            .kill_on_drop(true)
            .spawn()
            .map_err(cannot(format!("run {name}")))?;
        self.0.spawn(async move {
            let how = child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
            let last_words = process::log_tail(&log);
            let last_lines = last_words[last_words.len().saturating_sub(3)..].join("\n");
            Error::failed(format!("{name} ended ({how}), and its log ends with:\n{last_lines}"))
        });
        Ok(())
    }

    /// Runs `work`, unless one of the programs ends first.
    async fn supervised<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            outcome = work => Ok(outcome),
            Some(Ok(error)) = self.0.join_next() => Err(error),
        }
    }
}

impl Agent {
    async fn serve(&mut self) -> Result<()> {
        let mut daemons = Daemons::default();
        daemons.start("containerd", &["--config", config::CONTAINERD])?;
        daemons.start("kube-proxy", &["--config", config::KUBE_PROXY])?;
        let _none_from_an_earlier_start = fs::remove_file(SOCKET);
        let listener = UnixListener::bind(SOCKET).map_err(cannot("listen for requests"))?;
        loop {
            let (stream, _) =
                daemons.supervised(listener.accept()).await?.map_err(cannot("take a request"))?;
            let mut stream = BufReader::new(stream);
            let mut line = String::new();
            let _a_broken_request_is_no_request = daemons.supervised(stream.read_line(&mut line)).await?;
            let outcome = match serde_json::from_str(&line) {
                Ok(Request::Serve { images }) => {
                    // A run that has gone must not keep the next one waiting.
                    let preparation = async {
                        tokio::select! {
                            outcome = self.prepare(images) => outcome,
                            _ = stream.fill_buf() => Err(Error::failed("the request was withdrawn")),
                        }
                    };
                    daemons
                        .supervised(preparation)
                        .await?
                        .and_then(|refused| self.start_kubelet(&mut daemons).map(|()| refused))
                }
                Ok(Request::Stop) => {
                    daemons.0.shutdown().await;
                    end_containers().await;
                    Ok(RefusedImages::new())
                }
                Err(error) => Err(cannot("read the request")(error)),
            };
            let answer = format!("{}\n", json!(outcome.map_err(|error| error.message)));
            let _the_run_may_have_gone = stream.write_all(answer.as_bytes()).await;
        }
    }

    async fn prepare(&mut self, mut images: BTreeMap<String, String>) -> Result<RefusedImages> {
        until(|| async { UnixStream::connect(config::CONTAINERD_SOCKET).await.is_ok() }).await?;
        let mut refused = RefusedImages::new();
        images.retain(|name, digest| self.pulled.get(name) != Some(digest));
        for (name, digest) in images {
            match self.pull(&name).await {
                Ok(()) => self.pulled.insert(name, digest),
                Err(error) => refused.insert(name, error.message),
            };
        }
        until_services_work().await;
        Ok(refused)
    }

    async fn pull(&self, image: &str) -> Result<()> {
        let output = Command::new("ctr")
            .args(["--namespace", "k8s.io", "images", "pull", "--hosts-dir", config::REGISTRY_HOSTS])
            .args(["--snapshotter", &self.settings.snapshotter, image])
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(cannot("run ctr"))?
            .wait_with_output()
            .await
            .map_err(cannot("run ctr"))?;
        if output.status.success() {
            return Ok(());
        }
        let errors = String::from_utf8_lossy(&output.stderr);
        Err(Error::failed(errors.lines().last().unwrap_or_default()))
    }

    fn start_kubelet(&mut self, daemons: &mut Daemons) -> Result<()> {
        if !self.has_kubelet {
            let kubeconfig = format!("--kubeconfig={}/kubeconfig", root::CREDENTIALS);
            let address = format!("--node-ip={}", self.settings.address);
            daemons.start("kubelet", &["--config", config::KUBELET, &kubeconfig, &address])?;
            self.has_kubelet = true;
        }
        Ok(())
    }
}

/// Connects to the API server by its Service's name, which needs cluster DNS, kube-proxy's first rules and the gateway.
async fn until_services_work() {
    // An attempt from before the rules may get no answer at all. On a slow machine, so may a good one in time.
    let mut patience = Duration::from_millis(250);
    loop {
        match timeout(patience, TcpStream::connect("kubernetes.default.svc.cluster.local.:443")).await {
            Ok(Ok(_)) => return,
            Ok(Err(_)) => tokio::time::sleep(patience / 10).await,
            Err(_) => patience = MAX_ATTEMPT.min(patience.mul_f64(1.5)),
        }
    }
}

/// Sends SIGTERM to the containers that handle it, and waits a while for them, so that a database stops cleanly.
async fn end_containers() {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_listening = |pid: &i32| {
        fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| heeds_sigterm(&status))
    };
    let containers: Vec<i32> = pids.filter(is_listening).collect();
    for pid in &containers {
        let _ended_already = kill(Pid::from_raw(*pid), Signal::SIGTERM);
    }
    let _the_rest_are_killed = timeout(GRACE, until(|| async { !containers.iter().any(is_listening) })).await;
}

/// Whether `/proc/PID/status` is that of a container's first process that has a handler for SIGTERM. The kernel
/// does not deliver the signal to one that has none.
fn heeds_sigterm(status: &str) -> bool {
    let field =
        |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
    let is_first_in_a_container = field("NSpid:").split_whitespace().skip(1).last() == Some("1");
    let handled = u64::from_str_radix(field("SigCgt:"), 16).unwrap_or_default();
    is_first_in_a_container
        && !field("State:").starts_with('Z')
        && handled & (1 << (Signal::SIGTERM as u64 - 1)) != 0
}
