//! A sandbox with network and mount namespaces of its own. A test can change the users, programs and
//! addresses that it sees there, and nothing that it sends can leave.

use std::{
    fs,
    ops::Deref,
    path::Path,
    process::{Command, Stdio},
};

use crate::{Outcome, Sandbox, eventually, guardian::Guardian, skip, tools};

/// The machine's address on its one network, which also has its default route.
pub const ADDRESS: &str = "192.0.2.2";
/// The user and group id of `tester`, the user of [`Machine::with_user`].
const USER_ID: &str = "54321";

/// The script that sets up the network and keeps the namespaces alive. When its standard input closes, it
/// ends whatever the test has started in the background.
const HOLD: &str = r#"
    ip link set lo up
    ip link add eth0 up type veth peer name elsewhere
    ip link set elsewhere up
    ip address add 192.0.2.2/24 dev eth0
    ip route add default via 192.0.2.1
    echo $$ >"$0/machine.pid"
    read -r _ || true
    xargs -r kill <"$0/background.pids"
"#;

/// A [`Sandbox`] whose commands run in private namespaces, as if on a machine of their own.
pub struct Machine {
    _holder: Guardian,
    sandbox: Sandbox,
    /// The command prefix that runs a program on the machine as root.
    as_root: Vec<String>,
}

impl Deref for Machine {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Machine {
    /// Creates a machine on which commands run as root, and kubectl talks to the local cluster `test`.
    /// Returns `None` if the test has to be skipped.
    pub fn new(settle: &str) -> Option<Self> {
        tools::provide_real_nodes()?;
        let can_make_namespaces = Command::new("unshare").args(["--net", "--mount", "true"]).output();
        if !can_make_namespaces.is_ok_and(|output| output.status.success()) {
            return skip("this test needs root");
        }
        let mut sandbox = Sandbox::new(settle);
        sandbox.write("background.pids", "");
        let mut hold = Command::new("unshare");
        hold.args(["--net", "--mount", "sh", "-ec", HOLD]).arg(sandbox.path("")).stdout(Stdio::null());
        let holder = Guardian::spawn(&mut hold);
        let pid = eventually("the machine is there", || {
            fs::read_to_string(sandbox.path("machine.pid")).ok().filter(|pid| pid.ends_with('\n'))
        });
        let folder = sandbox.path("").display().to_string();
        let as_root = ["nsenter", "--net", "--mount", "--target", pid.trim(), "env", "--chdir", &folder];
        sandbox.wrapper = as_root.map(String::from).into();
        sandbox.kubeconfig = sandbox.state_dir("test").join("kubeconfig");
        Some(Self { _holder: holder, as_root: sandbox.wrapper.clone(), sandbox })
    }

    /// Creates a machine on which commands run as `tester`, who has subordinate ids and owns the sandbox.
    /// Returns `None` if the test has to be skipped.
    pub fn with_user(settle: &str) -> Option<Self> {
        let mut machine = Self::new(settle)?;
        if !Path::new("/usr/bin/newuidmap").exists() {
            return skip("this test needs newuidmap, which scripts/test installs");
        }
        let accounts = fs::read_to_string("/etc/passwd").unwrap();
        machine.replace("/etc/passwd", &format!("{accounts}tester:x:{USER_ID}:{USER_ID}::/:/bin/sh\n"));
        for file in ["/etc/subuid", "/etc/subgid"] {
            machine.replace(file, "tester:5000000:65536\n");
        }
        // The programs are copied, because the checkout may be in a folder that only root can enter.
        let cache = tools::toolbox().cache;
        let kubectl = tools::install(&tools::CLIENT).join("kubectl");
        machine.root_shell(&format!(
            "copy() {{ cp --recursive --link \"$@\" 2>/dev/null || cp --recursive --no-clobber \"$@\"; }}
             mkdir -p cache/tools bin
             for folder in '{cache}'/tools/*/; do copy \"$folder\" cache/tools/ || true; done
             copy '{settle}' '{kubectl}' bin/
             find . -type d -exec chown {USER_ID}:{USER_ID} {{}} +",
            cache = cache.display(),
            kubectl = kubectl.display(),
        ));
        let sandbox = &mut machine.sandbox;
        sandbox.cache = sandbox.path("cache");
        sandbox.settle = sandbox.path("bin/settle");
        sandbox.kubectl = Some(sandbox.path("bin/kubectl"));
        let become_user = ["setpriv", "--reuid", USER_ID, "--regid", USER_ID, "--clear-groups"];
        sandbox.wrapper.extend(become_user.map(String::from));
        Some(machine)
    }

    /// Runs a script on the machine as root, and returns its output. The test fails if the script does.
    #[track_caller]
    pub fn root_shell(&self, script: &str) -> String {
        self.try_root_shell(script).exits(0).stdout
    }

    /// Runs a script on the machine as root, and returns its outcome whether or not it succeeds.
    pub fn try_root_shell(&self, script: &str) -> Outcome {
        Outcome::of(Command::new(&self.as_root[0]).args(&self.as_root[1..]).args(["sh", "-ec", script]))
    }

    /// Starts a command as root, which runs for as long as the machine does.
    pub fn start_in_background(&self, command: &str) {
        self.root_shell(&format!("{command} >>background.log 2>&1 & echo $! >>background.pids"));
    }

    /// Mounts other contents over `file`. Only this machine sees them.
    pub fn replace(&self, file: &str, contents: &str) {
        let replacement = self.write(&format!("replaced{file}"), contents);
        self.root_shell(&format!("mount --bind '{}' '{file}'", replacement.display()));
    }

    /// Makes a program or a device unusable on this machine, by mounting a dead `/dev/null` over it.
    pub fn hide(&self, file: &str) {
        self.root_shell(&format!("[ ! -e '{file}' ] || mount --bind -o nodev /dev/null '{file}'"));
    }
}
