//! Reaching a host through the user's own `ssh`, and what its complaints mean.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use settle_core::{
    Class, Error,
    cluster_file::hosts::{Host, Ssh},
    text::shell_word,
};
use tokio::process::Command;

pub(crate) const OWN_FAILURE: i32 = 255;
const AS_ROOT: &str = r#"sh -c '[ "$(id -u)" = 0 ] && exec sh; exec sudo -n sh'"#;
/// These go before anything in ssh_config.
const OPTIONS: [&str; 6] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "RemoteCommand=none",
];

pub(crate) struct Route {
    address: String,
    /// Those that the user would type.
    arguments: Vec<OsString>,
}

impl Route {
    pub(crate) fn new(host: &Host, settings: &Ssh, folder: &Path) -> Self {
        // ssh itself knows where `~` is.
        let place = |path: &PathBuf| if path.starts_with("~") { path.clone() } else { folder.join(path) };
        let known_hosts = settings
            .known_hosts_file
            .as_ref()
            .map(|path| format!("UserKnownHostsFile=\"{}\"", place(path).display()).into());
        let flags: [(&str, Option<OsString>); 6] = [
            ("-F", settings.config_file.as_ref().map(|path| place(path).into())),
            ("-i", settings.identity_file.as_ref().map(|path| place(path).into())),
            ("-o", known_hosts),
            ("-J", settings.jump.as_ref().map(Into::into)),
            ("-l", host.user.as_ref().or(settings.user.as_ref()).map(Into::into)),
            ("-p", host.port.or(settings.port).map(|port| port.to_string().into())),
        ];
        let arguments =
            flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten().collect();
        Self { address: host.address().into(), arguments }
    }

    pub(crate) fn command(&self) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args(OPTIONS.iter().flat_map(|option| ["-o", option])).args(&self.arguments).args([
            "-T",
            "--",
            &self.address,
            AS_ROOT,
        ]);
        // A jump host gets none of the options. This answers no to whatever it would ask.
        ssh.env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force");
        ssh
    }

    pub(crate) fn explain(&self, code: Option<i32>, stderr: &str) -> Error {
        let words: Vec<String> =
            self.arguments.iter().map(|word| shell_word(&word.to_string_lossy()).into()).collect();
        let ssh = ["ssh".into()]
            .into_iter()
            .chain(words)
            .chain([self.address.clone()])
            .collect::<Vec<String>>()
            .join(" ");
        let lines = || stderr.lines().map(str::trim).filter(|line| !line.is_empty());
        let says = |phrases: &[&str]| lines().find(|line| phrases.iter().any(|phrase| line.contains(phrase)));
        let last = lines().next_back().unwrap_or("the connection broke");
        let quoted = |phrases: &[&str]| says(phrases).map(|line| format!("| {line}"));
        if says(&["HOST IDENTIFICATION HAS CHANGED"]).is_some() {
            let removal = says(&["ssh-keygen -f"])
                .map_or_else(|| format!("ssh-keygen -R {}", self.address), Into::into);
            Error::failed("its host key has changed, so it may not be the machine that it was")
                .details(quoted(&["SHA256:"]).into_iter().chain(quoted(&["Host key for"])))
                .hint(format!(
                    "if it was rebuilt, run `{removal}`, then `{ssh}` and compare the new fingerprint"
                ))
        } else if says(&["Host key verification failed"]).is_some() {
            Error::failed("its host key, or its jump host's, is not known")
                .details(quoted(&["host key is known"]))
                .hint(format!("run `{ssh}` once, and accept the key if its fingerprint is right"))
        } else if let Some(line) = says(&[
            "Permission denied (",
            "Too many authentication failures",
            "Bad configuration",
            "bad configuration",
            "Bad owner",
            "Can't open user config",
            "Name or service not known",
        ]) {
            Error::failed(format!("ssh cannot log in: {line}"))
                .hint(format!("`{ssh}` must work without asking anything"))
        } else if code.is_some_and(|code| code != OWN_FAILURE) {
            Error::failed(format!("cannot get a shell as root: {last}"))
                .hint("log in as root, or as a user who may sudo without a password")
        } else {
            Error::new(Class::NotReady, format!("cannot be reached: {}", says(&["connect"]).unwrap_or(last)))
        }
    }
}
