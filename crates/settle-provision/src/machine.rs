//! A machine that takes shell scripts.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use settle_core::{
    Class, Error, Result,
    cluster_file::hosts::{Host, Ssh},
};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{MachineSnapshot, ssh};

/// Where root's journal is.
pub const STATE_DIR: &str = "/var/lib/settle";
pub(crate) const LIBRARY: &str = include_str!("machine.sh");
/// A login may print things of its own first.
const BEGINNING: &str = "settle begins here";

enum Shell {
    /// In this folder.
    Here(PathBuf),
    Ssh(Box<ssh::Route>),
}

pub struct Machine {
    /// Empty for this one.
    pub name: String,
    pub(crate) state_dir: String,
    way: Shell,
}

pub(crate) struct Reply {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// `text` as one word for the shell.
pub(crate) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Machine {
    /// Steps run in `folder`.
    pub fn here(state_dir: &Path, folder: &Path) -> Result<Self> {
        let state_dir =
            std::path::absolute(state_dir).ok().and_then(|path| path.into_os_string().into_string().ok());
        let state_dir =
            state_dir.ok_or_else(|| Error::input("the folder for the journal must have a path in UTF-8"))?;
        Ok(Self { name: String::new(), state_dir, way: Shell::Here(folder.join(".")) })
    }

    /// The paths in `settings` start at `folder`.
    pub fn over_ssh(host: &Host, settings: &Ssh, folder: &Path) -> Self {
        Self {
            name: host.name.clone(),
            state_dir: STATE_DIR.into(),
            way: Shell::Ssh(ssh::Route::new(host, settings, folder).into()),
        }
    }

    pub(crate) fn is_here(&self) -> bool {
        matches!(self.way, Shell::Here(_))
    }

    /// An error of the class [`Class::NotReady`] means that the machine cannot be reached for now.
    pub(crate) async fn call(&self, script: &str) -> Result<Reply> {
        let mut command = match &self.way {
            Shell::Here(folder) => {
                let mut shell = Command::new("/bin/sh");
                shell.current_dir(folder);
                shell
            }
            Shell::Ssh(route) => route.command(),
        };
        let program = command.as_std().get_program().display().to_string();
        let cannot = |error: std::io::Error| Error::failed(format!("cannot run {program}: {error}"));
        // In a group of its own, a step here outlives us as a step over there would.
        command.process_group(0).kill_on_drop(!self.is_here());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(cannot)?;
        // The shell starts on a block only when it has all of it.
        let text = format!(
            "{{\n{LIBRARY}\necho; echo {BEGINNING}\ndir={}\n{script}\n}} </dev/null\n",
            quote(&self.state_dir)
        );
        let input = child.stdin.take();
        let feed = async move { input?.write_all(text.as_bytes()).await.ok() };
        let output = tokio::join!(feed, child.wait_with_output()).1.map_err(cannot)?;
        let (stdout, stderr) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        match (stdout.split_once(&format!("{BEGINNING}\n")), &self.way, output.status.code()) {
            (None, Shell::Ssh(route), code)
            | (_, Shell::Ssh(route), code @ (None | Some(ssh::OWN_FAILURE))) => {
                Err(route.explain(code, &stderr))
            }
            (answer, _, code) => {
                Ok(Reply { code, stdout: answer.unwrap_or_default().1.into(), stderr: stderr.trim().into() })
            }
        }
    }

    /// What a script prints. It is for questions, and for what is safe to repeat.
    pub async fn ask(&self, doing: &str, script: &str) -> Result<String> {
        let reply = self.call(script).await?;
        let lines = reply.stderr.lines().map(|line| format!("| {line}"));
        if reply.code == Some(0) {
            Ok(reply.stdout)
        } else {
            Err(Error::new(Class::Failed, format!("cannot {doing}")).details(lines))
        }
    }

    pub async fn survey(&self) -> Result<MachineSnapshot> {
        self.survey_with("").await
    }

    pub(crate) async fn survey_with(&self, sentinel: &str) -> Result<MachineSnapshot> {
        self.ask("read the journal", &format!("sentinel={}\nsurvey", quote(sentinel)))
            .await
            .map(|text| MachineSnapshot::parse(&text))
    }

    /// Removes a step from the journal, with its logs.
    pub async fn forget(&self, step: &str) -> Result<()> {
        self.ask("clear the journal", &format!("forget \"$dir\"/steps/{}", quote(step))).await.map(drop)
    }

    /// Removes the whole journal, and the markers that go with it.
    pub async fn reset(&self) -> Result<()> {
        let survey = self.survey().await?;
        if survey.has_kubelet && survey.steps().contains("kubeadm-join") {
            return Err(Error::input("this host has joined a cluster, and only its journal shows that")
                .hint("remove it from the cluster first"));
        }
        let markers: String = survey.sentinels().map(|path| format!("\nrm -f -- {}", quote(&path))).collect();
        self.ask("clear the journal", &format!("forget \"$dir\"/steps/*{markers}")).await.map(drop)
    }
}
