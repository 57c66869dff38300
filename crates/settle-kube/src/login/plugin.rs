//! Runs a credential plugin, such as `aws`, `gke-gcloud-auth-plugin` or `kubelogin`.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::{Value, json};
use settle_core::{Error, Json, Result, event::Reporter, yaml};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStderr, Command},
    time::sleep,
};

use super::credential::{Credential, authorization};
use crate::{
    kubeconfig::{Cluster, Exec, InteractiveMode},
    tls,
};

/// The name of the extension of a cluster that is handed to plugins.
const CLUSTER_EXTENSION: &str = "client.authentication.k8s.io/exec";
/// How long a plugin may take before the user is told what the run is waiting for.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// The most bytes that are read from each of a plugin's two streams.
const MAX_OUTPUT: u64 = 1 << 20;
/// How many of the last lines of its standard error go into the error for a plugin that has failed.
const MAX_ERROR_LINES: usize = 10;

pub(super) struct Plugin {
    exec: Exec,
    /// The plugin gets the terminal, and may ask the user.
    is_interactive: bool,
    /// The value of `KUBERNETES_EXEC_INFO`.
    request: Value,
    reporter: Reporter,
}

impl Plugin {
    pub(super) fn new(exec: &Exec, cluster: &Cluster, reporter: &Reporter) -> Result<Self> {
        let is_interactive = exec.interactive_mode != InteractiveMode::Never && io::stdin().is_terminal();
        let mut request = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
        if exec.provide_cluster_info {
            request["spec"]["cluster"] = cluster_info(cluster)?;
        }
        let plugin = Self { exec: exec.clone(), is_interactive, request, reporter: reporter.clone() };
        if exec.command.as_os_str().is_empty() {
            return Err(Error::input("the kubeconfig's credential plugin has no `command`"));
        }
        if exec.interactive_mode == InteractiveMode::Always && !is_interactive {
            return Err(plugin.error("needs a terminal, and standard input is not one"));
        }
        Ok(plugin)
    }

    pub(super) fn name(&self) -> String {
        self.exec.command.display().to_string()
    }

    pub(super) async fn run(&self) -> Result<Credential> {
        let child = self.start()?;
        let say_that_it_is_slow = async {
            sleep(QUIET_TIME).await;
            self.reporter.note(format!("waiting for the credential plugin {}", self.name()));
            std::future::pending().await
        };
        tokio::select! {
            output = self.output_of(child) => self.parse(&output?),
            never = say_that_it_is_slow => never,
        }
    }

    fn start(&self) -> Result<Child> {
        let mut command = Command::new(&self.exec.command);
        command.args(&self.exec.args).stdout(Stdio::piped()).kill_on_drop(true);
        for variable in &self.exec.env {
            if let Some(name) = variable.get("name") {
                command.env(name, variable.get("value").map_or("", String::as_str));
            }
        }
        command.env("KUBERNETES_EXEC_INFO", self.request.to_string());
        if !self.is_interactive {
            command.stdin(Stdio::null()).stderr(Stdio::piped());
        }
        command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                let advice = self.exec.install_hint.iter().flat_map(|hint| hint.trim().lines());
                self.error("is not installed").details(advice.map(str::to_owned))
            }
            _ => self.error(&format!("cannot be run: {error}")),
        })
    }

    /// Waits for the plugin to end, and returns its standard output. That holds the secret, so no error quotes it.
    async fn output_of(&self, mut child: Child) -> Result<Vec<u8>> {
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let mut output = Vec::new();
        let mut said = Vec::new();
        let finish = async {
            if let Some(stdout) = stdout {
                stdout.take(MAX_OUTPUT).read_to_end(&mut output).await?;
            }
            child.wait().await
        };
        // A browser that the plugin has opened may hold its standard error for much longer than the plugin runs.
        let status = tokio::select! {
            biased;
            never = self.pass_on(stderr, &mut said) => never,
            status = finish => status.map_err(|error| self.error(&format!("cannot be run: {error}")))?,
        };
        if !status.success() {
            let last_lines = said[said.len().saturating_sub(MAX_ERROR_LINES)..].join(" ");
            return Err(self.error(format!("failed ({status}): {last_lines}").trim_end_matches([':', ' '])));
        }
        Ok(output)
    }

    /// Reports each line as it comes, because a plugin may print a code and wait for someone to enter it elsewhere.
    async fn pass_on<Never>(&self, stderr: Option<ChildStderr>, said: &mut Vec<String>) -> Never {
        if let Some(stderr) = stderr {
            let mut lines = BufReader::new(stderr.take(MAX_OUTPUT)).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                let line = String::from_utf8_lossy(&line).trim().to_owned();
                if !line.is_empty() {
                    self.reporter.note(format!("{}: {line}", self.name()));
                    said.push(line);
                }
            }
        }
        std::future::pending().await
    }

    fn parse(&self, output: &[u8]) -> Result<Credential> {
        let document = yaml::parse("", output, 0).ok().and_then(|documents| documents.into_iter().next());
        let answer = document.map(|document| document.value).unwrap_or_default();
        let field = |name: &str| answer["status"][name].as_str().filter(|text| !text.is_empty());
        let key = field("clientKeyData").unwrap_or_default();
        let credential = Credential {
            authorization: field("token").map(|token| authorization("Bearer", token)).transpose()?,
            certificate: field("clientCertificateData")
                .map(|certificate| {
                    tls::certified_key("the credential plugin's", certificate.as_bytes(), key.as_bytes())
                })
                .transpose()?,
            // A credential that has expired already, by this machine's clock, is used until the server refuses it.
            expires: answer["status"]["expirationTimestamp"].time().filter(|time| *time > Timestamp::now()),
        };
        if credential.authorization.is_none() && credential.certificate.is_none() {
            return Err(self.error("did not print an ExecCredential with a token or a certificate"));
        }
        Ok(credential)
    }

    fn error(&self, what: &str) -> Error {
        Error::failed(format!("the credential plugin {} {what}", self.name()))
    }
}

/// Returns what a plugin that sets `provideClusterInfo` is told about the cluster.
fn cluster_info(cluster: &Cluster) -> Result<Value> {
    let extension =
        cluster.extensions.iter().flatten().find(|extension| extension["name"] == CLUSTER_EXTENSION);
    let info = json!({
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": cluster.authority_pem()?.map(|pem| BASE64_STANDARD.encode(pem)),
        "proxy-url": cluster.proxy_url,
        "config": extension.map(|extension| &extension["extension"]),
    });
    Ok(info
        .fields()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect())
}
