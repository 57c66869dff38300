//! The agent, which runs containerd, kube-proxy and the kubelet inside a node, and takes requests from
//! `settle up`.
//!
//! If one of the programs ends, so does the agent, and with it the node. So a node is either fully running or
//! stopped.

use std::{
    collections::BTreeMap,
    fs,
    fs::File,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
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

use super::{
    config,
    requests::{RefusedImages, Request, SOCKET},
    root,
    settings::AgentSettings,
};
use crate::local::{
    nodes::real::{error::cannot, run_files},
    supervisor::poll_until,
};

/// How long containers get to end by themselves when the node stops.
const GRACE_PERIOD: Duration = Duration::from_secs(10);
/// The longest that one attempt to reach the API server's Service may take.
const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs the agent process. It returns only with an error, such as when one of the node's programs has ended.
pub(crate) fn run() -> Result<()> {
    let settings = run_files::read_json(Path::new(config::AGENT))?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot("start"))?;
    runtime.block_on(async {
        let mut agent = Agent { settings, has_kubelet: false, pulled: BTreeMap::new() };
        agent.serve().await
    })
}

/// What the agent remembers between requests.
struct Agent {
    settings: AgentSettings,
    has_kubelet: bool,
    /// The digest of each image that has been pulled, by name.
    pulled: BTreeMap<String, String>,
}

/// The node's running programs. Each has a task that ends with an error which says why the program ended.
#[derive(Default)]
struct Daemons(JoinSet<Error>);

impl Daemons {
    /// Starts a program, with its output in the node's `/var/log`.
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
            let log_tail = process::log_tail(&log);
            let last_lines = log_tail[log_tail.len().saturating_sub(3)..].join("\n");
            Error::failed(format!("{name} ended ({how}), and its log ends with:\n{last_lines}"))
        });
        Ok(())
    }

    /// Runs `work`, but gives up with an error as soon as one of the programs ends.
    async fn unless_one_dies<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            outcome = work => Ok(outcome),
            Some(Ok(error)) = self.0.join_next() => Err(error),
        }
    }
}

impl Agent {
    /// Starts containerd and kube-proxy, and then answers requests one at a time.
    async fn serve(&mut self) -> Result<()> {
        let mut daemons = Daemons::default();
        daemons.start("containerd", &["--config", config::CONTAINERD])?;
        daemons.start("kube-proxy", &["--config", config::KUBE_PROXY])?;
        // An earlier start may have left its socket behind.
        let _ = fs::remove_file(SOCKET);
        let listener = UnixListener::bind(SOCKET).map_err(cannot("listen for requests"))?;
        loop {
            let (stream, _) =
                daemons.unless_one_dies(listener.accept()).await?.map_err(cannot("take a request"))?;
            let mut stream = BufReader::new(stream);
            let mut line = String::new();
            // If the read fails, the line does not parse, and is refused below.
            let _ = daemons.unless_one_dies(stream.read_line(&mut line)).await?;
            let outcome = match serde_json::from_str(&line) {
                Ok(Request::Serve { images }) => {
                    // The work is cancelled if the client hangs up, so that a run that has died does not keep
                    // the next one waiting.
                    let preparation = async {
                        tokio::select! {
                            outcome = self.prepare(images) => outcome,
                            _ = stream.fill_buf() => Err(Error::failed("the request was withdrawn")),
                        }
                    };
                    daemons
                        .unless_one_dies(preparation)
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
            // The client may have gone.
            let _ = stream.write_all(answer.as_bytes()).await;
        }
    }

    /// Pulls the images that are new or have changed, and waits until Services work.
    async fn prepare(&mut self, mut images: BTreeMap<String, String>) -> Result<RefusedImages> {
        poll_until(|| async { UnixStream::connect(config::CONTAINERD_SOCKET).await.is_ok() }).await?;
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

    /// Pulls one image from the gateway's registry into containerd.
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

/// Waits until the API server can be reached by its Service's name. That shows that cluster DNS, kube-proxy's
/// first rules and the gateway all work.
async fn until_services_work() {
    // An attempt made before the rules exist may never be answered, so the timeout starts short. It grows
    // because on a slow machine even a good attempt takes longer.
    let mut connect_timeout = Duration::from_millis(250);
    loop {
        match timeout(connect_timeout, TcpStream::connect("kubernetes.default.svc.cluster.local.:443")).await
        {
            Ok(Ok(_)) => return,
            Ok(Err(_)) => tokio::time::sleep(connect_timeout / 10).await,
            Err(_) => connect_timeout = MAX_CONNECT_TIMEOUT.min(connect_timeout.mul_f64(1.5)),
        }
    }
}

/// Sends SIGTERM to the containers that handle it, and waits a while for them, so that a database stops
/// cleanly.
async fn end_containers() {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let takes_sigterm = |pid: &i32| {
        fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| handles_sigterm(&status))
    };
    let containers: Vec<i32> = pids.filter(takes_sigterm).collect();
    for pid in &containers {
        // The container may have ended already.
        let _ = kill(Pid::from_raw(*pid), Signal::SIGTERM);
    }
    // Containers that outlast the grace period are killed with the node.
    let _ = timeout(GRACE_PERIOD, poll_until(|| async { !containers.iter().any(takes_sigterm) })).await;
}

/// Returns true if `status`, the text of `/proc/PID/status`, is that of a container's first process which has
/// a handler for SIGTERM. The kernel does not deliver the signal to a first process without one.
fn handles_sigterm(status: &str) -> bool {
    let field =
        |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
    let is_first_in_a_container = field("NSpid:").split_whitespace().skip(1).last() == Some("1");
    let handled = u64::from_str_radix(field("SigCgt:"), 16).unwrap_or_default();
    is_first_in_a_container
        && !field("State:").starts_with('Z')
        && handled & (1 << (Signal::SIGTERM as u64 - 1)) != 0
}
