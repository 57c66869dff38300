//! A scratch folder to run `settle` in, cut off from the user's clusters and settings.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;
use settle_io::tools::Package;

use crate::{
    guardian::Guardian,
    run::{Outcome, Running, send_signal},
    tools,
};

/// The script that takes down every local cluster of the sandbox and removes its folder, once standard input
/// closes. `$0` is `settle`, and `$1` is the folder.
const CLEAN_UP: &str = r#"
    read -r _
    for state in "$1"/home/clusters/*/; do
        printf '{apiVersion: kubesettle.dev/v1alpha1, kind: Cluster, metadata: {name: "%s"}}' "$(basename "$state")" >"$1/down.yaml"
        SETTLE_HOME="$1/home" "$0" down --yes -f "$1/down.yaml"
    done
    rm -rf "$1"
"#;

/// A temporary folder with its own home, `SETTLE_HOME` and kubeconfig, in which a test runs commands.
/// Dropping it takes down its local clusters and deletes it.
pub struct Sandbox {
    root: PathBuf,
    pub(crate) settle: PathBuf,
    /// A copy of kubectl to use in place of the pinned one.
    pub(crate) kubectl: Option<PathBuf>,
    /// The folder that commands get as `SETTLE_CACHE`.
    pub(crate) cache: PathBuf,
    /// A prefix for every command, which runs it in another network namespace or as another user.
    pub(crate) wrapper: Vec<String>,
    pub(crate) kubeconfig: PathBuf,
    _guardian: Guardian,
}

impl Sandbox {
    /// Creates an empty sandbox. `settle` is the path of the program under test.
    pub fn new(settle: &str) -> Self {
        let root = tempfile::Builder::new().prefix("settle-test-").tempdir().unwrap().keep();
        let mut clean_up = Command::new("sh");
        clean_up.args(["-c", CLEAN_UP, settle]).arg(&root).stdout(Stdio::null()).stderr(Stdio::null());
        Self {
            kubeconfig: root.join("kubeconfig"),
            _guardian: Guardian::spawn(&mut clean_up),
            root,
            settle: settle.into(),
            kubectl: None,
            cache: tools::toolbox().cache,
            wrapper: Vec::new(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Writes a file in the sandbox, creating its folders, and returns its path.
    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// Writes `<name>.yaml`, a cluster file with this `spec`.
    pub fn cluster_file(&self, name: &str, spec: &str) {
        let header = "apiVersion: kubesettle.dev/v1alpha1\nkind: Cluster";
        self.write(&format!("{name}.yaml"), format!("{header}\nmetadata: {{name: {name}}}\nspec: {spec}\n"));
    }

    /// Runs a shell script in the sandbox, and returns its output. The test fails if the script does.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        Outcome::of(self.program(Path::new("sh"), "-ec").arg(script)).exits(0).stdout
    }

    /// Returns the folder in which Settle keeps the state of `cluster`.
    pub fn state_dir(&self, cluster: &str) -> PathBuf {
        self.path("home/clusters").join(cluster)
    }

    /// Returns the `state.json` of a local cluster, which lists its ports and processes.
    pub fn state(&self, cluster: &str) -> Value {
        serde_json::from_slice(&fs::read(self.state_dir(cluster).join("state.json")).unwrap()).unwrap()
    }

    /// Returns the path that commands get in `KUBECONFIG`.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Returns a command that runs `program` in the sandbox with a clean environment. `arguments` are split
    /// at spaces.
    pub fn program(&self, program: &Path, arguments: &str) -> Command {
        let mut words = self.wrapper.iter().map(Path::new).chain([program]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(arguments.split_whitespace())
            .current_dir(&self.root)
            .stdin(Stdio::null())
            .env_clear();
        command.env("PATH", format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap()));
        command.env("HOME", &self.root).env("KUBECONFIG", &self.kubeconfig);
        command.env("SETTLE_HOME", self.path("home")).env("SETTLE_CACHE", &self.cache);
        // The mirror is unusable on purpose, so that only the testbed ever downloads anything.
        command.env("SETTLE_MIRROR", "no-mirror:");
        command
    }

    /// Returns a command that runs `settle`. For `up`, it first makes sure that the cache has the control
    /// plane's programs.
    pub fn command(&self, arguments: &str) -> Command {
        if arguments.starts_with("up") {
            tools::install(&tools::ETCD);
            tools::install(&tools::SERVER);
        }
        self.program(&self.settle, arguments)
    }

    /// Runs `settle` to its end.
    pub fn settle(&self, arguments: &str) -> Outcome {
        self.start(arguments).finish()
    }

    /// Starts `settle` in the background.
    pub fn start(&self, arguments: &str) -> Running {
        Running::start(&mut self.command(arguments))
    }

    pub fn kubectl_command(&self, arguments: &str) -> Command {
        let pinned = || tools::install(&tools::CLIENT).join("kubectl");
        self.program(&self.kubectl.clone().unwrap_or_else(pinned), arguments)
    }

    /// Runs kubectl, and returns its outcome whether or not it succeeds.
    pub fn try_kubectl(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.kubectl_command(arguments))
    }

    /// Runs kubectl, and returns its output. The test fails if kubectl does.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.try_kubectl(arguments).exits(0).stdout
    }

    /// Returns the JSON that `kubectl get` prints for `arguments`.
    #[track_caller]
    pub fn get(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get -o json {arguments}"))).unwrap()
    }

    /// Puts this version of Helm into the `PATH` of the sandbox's commands.
    pub fn use_helm(&self, helm: &Package) {
        self.use_programs(helm);
    }

    /// Puts a package's programs into the `PATH` of the sandbox's commands.
    pub fn use_programs(&self, package: &Package) {
        fs::create_dir_all(self.path("bin")).unwrap();
        for name in package.file_names() {
            std::os::unix::fs::symlink(tools::install(package).join(name), self.path("bin").join(name))
                .unwrap();
        }
    }

    /// Runs the Helm of [`Self::use_helm`].
    pub fn helm(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.program(&self.path("bin/helm"), arguments))
    }

    /// Runs a shell script in a pod. `target` names the pod in any form that `kubectl exec` takes.
    pub fn exec(&self, target: &str, script: &str) -> Outcome {
        Outcome::of(self.kubectl_command(&format!("exec {target} -- sh -ec")).arg(script))
    }

    /// Gives the sandbox a cache of its own, which shares the downloaded programs but holds no image yet.
    pub fn use_own_image_cache(&mut self) {
        let cache = self.path("cache");
        fs::create_dir_all(&cache).unwrap();
        std::os::unix::fs::symlink(self.cache.join("tools"), cache.join("tools")).unwrap();
        self.cache = cache;
    }

    /// Sends a signal to a process of a local cluster, named as in its `state.json`.
    pub fn signal(&self, cluster: &str, process: &str, signal: &str) {
        let pid = self.state(cluster)["processes"][process]["pid"].to_string();
        send_signal(signal, &pid);
    }

    /// Returns the ids of the live processes whose working directory is the cluster's folder, and of all
    /// their descendants.
    pub fn processes(&self, cluster: &str) -> Vec<String> {
        let folder = self.state_dir(cluster).display().to_string();
        let runs_there = |pid: &&String| {
            fs::read_link(format!("/proc/{pid}/cwd"))
                .is_ok_and(|cwd| cwd.to_string_lossy().trim_end_matches(" (deleted)") == folder)
        };
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let all: Vec<String> =
            entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        let parent = |pid: &str| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
            Some(stat.rsplit_once(") ")?.1.split(' ').nth(1)?.to_owned())
        };
        let parents: Vec<(&String, String)> =
            all.iter().filter_map(|pid| Some((pid, parent(pid)?))).collect();
        let mut found: Vec<String> = all.iter().filter(runs_there).cloned().collect();
        while let Some((child, _)) =
            parents.iter().find(|(pid, parent)| found.contains(parent) && !found.contains(pid))
        {
            found.push((*child).clone());
        }
        found
    }
}
