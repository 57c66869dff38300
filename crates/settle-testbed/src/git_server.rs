//! Serves a git repository over HTTP on loopback, with git's own `http-backend` and a password.

use std::{
    io::Write,
    net::{SocketAddr, TcpListener, TcpStream},
    path::Path,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    Identity, Sandbox,
    registry::{PASSWORD, USER},
    web::{self, Request},
};

/// A server for the repository whose working tree is the sandbox's folder `repo`. It accepts the same user as the registry
/// does, and stops when it is dropped.
pub struct GitServer {
    pub url: String,
    address: SocketAddr,
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl GitServer {
    /// Creates an empty repository and serves it, over https if there is an `identity`. The sandbox's git gets the password.
    pub fn start(sandbox: &Sandbox, identity: Option<&Identity>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let scheme = if identity.is_some() { "https" } else { "http" };
        sandbox.write(
            ".gitconfig",
            "[user]\nname = Ann\nemail = ann@example.test\n[credential]\nhelper = store\n",
        );
        sandbox.write(".git-credentials", format!("{scheme}://{USER}:{PASSWORD}@{address}\n"));
        sandbox.shell("git init --quiet --initial-branch main repo");

        let (root, is_stopped) = (sandbox.path(""), Arc::<AtomicBool>::default());
        let (tls, should_stop) =
            (identity.map(|identity| identity.server_config("http/1.1")), is_stopped.clone());
        let thread = thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !should_stop.load(SeqCst)) {
                web::exchange(stream, tls.as_ref(), |request| answer(&root, &request));
            }
        });
        Self { url: format!("{scheme}://{address}/repo"), address, is_stopped, thread: Some(thread) }
    }

    /// Commits all that is in the working tree, moves the annotated tag `v1` there, and returns the commit's hash.
    pub fn commit(&self, sandbox: &Sandbox) -> String {
        let script =
            "cd repo; git add -A; git commit -qm change; git tag -fam v1 v1 >/dev/null; git rev-parse HEAD";
        sandbox.shell(script).trim().into()
    }
}

impl Drop for GitServer {
    fn drop(&mut self) {
        self.is_stopped.store(true, SeqCst);
        // The connection wakes the thread, which then closes the port.
        drop(TcpStream::connect(self.address));
        self.thread.take().map(JoinHandle::join);
    }
}

fn answer(root: &Path, request: &Request) -> Vec<u8> {
    let login = format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}")));
    if request.header("authorization") != Some(&login) {
        return web::response_with("401 Unauthorized", &[("www-authenticate", "Basic realm=\"test\"")], b"");
    }
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let mut backend = Command::new("git");
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", root).env("GIT_HTTP_EXPORT_ALL", "1");
    backend.envs([("PATH_INFO", path), ("QUERY_STRING", query), ("REQUEST_METHOD", &request.method)]);
    backend.envs(request.header("content-type").map(|value| ("CONTENT_TYPE", value)));
    backend.envs(request.header("git-protocol").map(|value| ("GIT_PROTOCOL", value)));
    let mut child =
        backend.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(request.body.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap().stdout;

    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
    let head = String::from_utf8_lossy(&output[..end]);
    let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name));
    let content_type = [("content-type", header("Content-Type: ").unwrap_or("text/plain"))];
    web::response_with(header("Status: ").unwrap_or("200 OK"), &content_type, &output[end + 4..])
}
