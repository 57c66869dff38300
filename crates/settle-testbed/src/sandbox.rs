//! A scratch folder to run `settle` in, cut off from the user's clusters and settings.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;

use crate::{Outcome, Running, guardian::Guardian, tools};

/// Takes down every local cluster of the sandbox, then removes it. `$0` is `settle`, and `$1` the folder.
const CLEAN_UP: &str = r#"
    read -r _
    for state in "$1"/home/clusters/*/; do
        printf '{apiVersion: kubesettle.dev/v1alpha1, kind: Cluster, metadata: {name: "%s"}}' "$(basename "$state")" >"$1/down.yaml"
        SETTLE_HOME="$1/home" "$0" down --yes -f "$1/down.yaml"
    done
    rm -rf "$1"
"#;

pub struct Sandbox {
    root: PathBuf,
    pub(crate) settle: PathBuf,
    /// A copy to use in place of the pinned one.
    pub(crate) kubectl: Option<PathBuf>,
    pub(crate) cache: PathBuf,
    /// What commands are run under, to reach a cluster in another network namespace.
    pub(crate) wrapper: Vec<String>,
    pub(crate) kubeconfig: PathBuf,
    _guardian: Guardian,
}

impl Sandbox {
    /// `settle` is the path of the program under test.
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

    /// Runs a shell script here, which must succeed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        Outcome::of(self.program(Path::new("sh"), "-ec").arg(script)).exits(0).stdout
    }

    /// The folder in which a cluster's state is kept.
    pub fn state_dir(&self, cluster: &str) -> PathBuf {
        self.path("home/clusters").join(cluster)
    }

    pub fn state(&self, cluster: &str) -> Value {
        serde_json::from_slice(&fs::read(self.state_dir(cluster).join("state.json")).unwrap()).unwrap()
    }

    /// The kubeconfig that commands get in `KUBECONFIG`.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// `arguments` are split at spaces.
    pub fn program(&self, program: &Path, arguments: &str) -> Command {
        let mut words = self.wrapper.iter().map(Path::new).chain([program]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(arguments.split_whitespace())
            .current_dir(&self.root)
            .stdin(Stdio::null())
            .env_clear();
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", &self.root).env("KUBECONFIG", &self.kubeconfig);
        command.env("SETTLE_HOME", self.path("home")).env("SETTLE_CACHE", &self.cache);
        // Only the testbed downloads anything from outside.
        command.env("SETTLE_MIRROR", "no-mirror:");
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        if arguments.starts_with("up") {
            [tools::ETCD, tools::SERVER].iter().for_each(|package| drop(tools::install(package)));
        }
        self.program(&self.settle, arguments)
    }

    pub fn settle(&self, arguments: &str) -> Outcome {
        self.start(arguments).finish()
    }

    pub fn start(&self, arguments: &str) -> Running {
        Running::start(&mut self.command(arguments))
    }

    pub fn kubectl_command(&self, arguments: &str) -> Command {
        let pinned = || tools::install(&tools::CLIENT).join("kubectl");
        self.program(&self.kubectl.clone().unwrap_or_else(pinned), arguments)
    }

    pub fn try_kubectl(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.kubectl_command(arguments))
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.try_kubectl(arguments).exits(0).stdout
    }

    /// What `kubectl get` gives for `arguments`.
    #[track_caller]
    pub fn get(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get -o json {arguments}"))).unwrap()
    }

    /// Runs a shell script in a pod, which `target` names as `kubectl exec` wants it.
    pub fn exec(&self, target: &str, script: &str) -> Outcome {
        Outcome::of(self.kubectl_command(&format!("exec {target} -- sh -ec")).arg(script))
    }

    /// Gives the local clusters of this sandbox a cache that holds the programs, and no image yet.
    pub fn use_own_image_cache(&mut self) {
        let cache = self.path("cache");
        fs::create_dir_all(&cache).unwrap();
        std::os::unix::fs::symlink(self.cache.join("tools"), cache.join("tools")).unwrap();
        self.cache = cache;
    }

    /// Sends a signal to one of a local cluster's processes, as named in its state.
    pub fn signal(&self, cluster: &str, process: &str, signal: &str) {
        let pid = self.state(cluster)["processes"][process]["pid"].to_string();
        Outcome::of(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &pid])).exits(0);
    }

    /// The ids of the live processes that run in a cluster's folder, and of all that those have started.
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
