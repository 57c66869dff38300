//! Reaches a host through the user's own `ssh` program, and explains that program's errors.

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

/// The exit code with which `ssh` reports a failure of its own, as opposed to one of the remote command.
pub(crate) const OWN_FAILURE: i32 = 255;
/// The remote command: a shell that runs as root, through `sudo` if the login is another user.
const AS_ROOT: &str = r#"sh -c '[ "$(id -u)" = 0 ] && exec sh; exec sudo -n sh'"#;
/// Options that override ssh_config, so that `ssh` never prompts, checks host keys, and notices a dead
/// connection.
const OPTIONS: [&str; 6] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "RemoteCommand=none",
];

/// The address and options with which `ssh` reaches one host.
pub(crate) struct Route {
    address: String,
    /// The options from the cluster file. Hints quote them, so that the user can try the same connection.
    arguments: Vec<OsString>,
}

impl Route {
    /// Combines the settings of the host with those for all hosts. Relative paths start at `folder`.
    pub(crate) fn new(host: &Host, settings: &Ssh, folder: &Path) -> Self {
        // A path that starts with `~` is left for ssh to expand.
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

    /// Returns the command that opens a root shell on the host, which reads its script from standard input.
    pub(crate) fn command(&self) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args(OPTIONS.iter().flat_map(|option| ["-o", option])).args(&self.arguments).args([
            "-T",
            "--",
            &self.address,
            AS_ROOT,
        ]);
        // The options do not reach a jump host's connection. This answers no to whatever that would ask.
        ssh.env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force");
        ssh
    }

    /// Turns a failure of `ssh` into an error with a hint. Only a host that may yet come up gives the class
    /// [`Class::NotReady`].
    pub(crate) fn explain(&self, code: Option<i32>, stderr: &str) -> Error {
        let ssh = self.command_for_user();
        let quoted = |line: &str| format!("| {line}");
        match Failure::of(code, stderr) {
            Failure::HostKeyChanged { evidence, removal_command } => {
                let removal =
                    removal_command.map_or_else(|| format!("ssh-keygen -R {}", self.address), Into::into);
                Error::failed("its host key has changed, so it may not be the machine that it was")
                    .details(evidence.into_iter().map(quoted))
                    .hint(format!(
                        "if it was rebuilt, run `{removal}`, then `{ssh}` and compare the new fingerprint"
                    ))
            }
            Failure::HostKeyUnknown(line) => Error::failed("its host key, or its jump host's, is not known")
                .details(line.map(quoted))
                .hint(format!("run `{ssh}` once, and accept the key if its fingerprint is right")),
            Failure::CannotLogIn(line) => Error::failed(format!("ssh cannot log in: {line}"))
                .hint(format!("`{ssh}` must work without asking anything")),
            Failure::NoRootShell(line) => Error::failed(format!("cannot get a shell as root: {line}"))
                .hint("log in as root, or as a user who may sudo without a password"),
            Failure::Unreachable(line) => Error::new(Class::NotReady, format!("cannot be reached: {line}")),
        }
    }

    /// Returns the command line that the user would type to log in to the host.
    fn command_for_user(&self) -> String {
        let mut words = vec!["ssh".to_owned()];
        words.extend(self.arguments.iter().map(|word| shell_word(&word.to_string_lossy()).into_owned()));
        words.push(self.address.clone());
        words.join(" ")
    }
}

/// Why `ssh` gave no root shell, with the lines of its output that show it.
enum Failure<'a> {
    HostKeyChanged {
        evidence: Vec<&'a str>,
        removal_command: Option<&'a str>,
    },
    HostKeyUnknown(Option<&'a str>),
    /// The credentials, the configuration or the host's name is wrong, so waiting cannot help.
    CannotLogIn(&'a str),
    /// The login worked, but `sudo` or the shell failed.
    NoRootShell(&'a str),
    Unreachable(&'a str),
}

impl<'a> Failure<'a> {
    /// Classifies a failure by the phrases in `stderr`, since `ssh` has one exit code for all its own errors.
    fn of(code: Option<i32>, stderr: &'a str) -> Self {
        const LOGIN_ERRORS: [&str; 7] = [
            "Permission denied (",
            "Too many authentication failures",
            "Bad configuration",
            "bad configuration",
            "Bad owner",
            "Can't open user config",
            "Name or service not known",
        ];
        let lines = || stderr.lines().map(str::trim).filter(|line| !line.is_empty());
        let line_with = |phrase: &str| lines().find(|line| line.contains(phrase));
        let last = lines().next_back().unwrap_or("the connection broke");
        if line_with("HOST IDENTIFICATION HAS CHANGED").is_some() {
            Self::HostKeyChanged {
                evidence: ["SHA256:", "Host key for"].into_iter().filter_map(line_with).collect(),
                removal_command: line_with("ssh-keygen -f"),
            }
        } else if line_with("Host key verification failed").is_some() {
            Self::HostKeyUnknown(line_with("host key is known"))
        } else if let Some(line) =
            lines().find(|line| LOGIN_ERRORS.iter().any(|phrase| line.contains(phrase)))
        {
            Self::CannotLogIn(line)
        } else if code.is_some_and(|code| code != OWN_FAILURE) {
            Self::NoRootShell(last)
        } else {
            Self::Unreachable(line_with("connect").unwrap_or(last))
        }
    }
}
