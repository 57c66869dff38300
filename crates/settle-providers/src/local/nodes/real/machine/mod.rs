//! Checks that this machine has what real nodes need, and tells the user how to get what it lacks.

mod apt;
pub(super) mod cgroups;
pub(super) mod ids;
mod lookup;
mod missing;
pub(super) mod programs;

use std::{fs, path::Path};

use settle_core::{Result, event::Reporter};
use settle_io::tools::Toolbox;

use self::ids::IdMaps;
pub(crate) use self::{missing::Missing, programs::Programs};
use super::task::Task;

/// A sysctl that can forbid user namespaces.
struct Switch {
    sysctl: &'static str,
    /// The value that forbids them.
    forbidding: &'static str,
    /// The value to suggest instead.
    allowing: &'static str,
    /// What the user is told that real nodes need.
    what: &'static str,
}

/// The sysctls with which distributions are known to restrict user namespaces.
const SWITCHES: [Switch; 3] = [
    Switch {
        sysctl: "user.max_user_namespaces",
        forbidding: "0",
        allowing: "15000",
        what: "user namespaces",
    },
    Switch {
        sysctl: "kernel.unprivileged_userns_clone",
        forbidding: "0",
        allowing: "1",
        what: "user namespaces for ordinary users",
    },
    Switch {
        sysctl: "kernel.apparmor_restrict_unprivileged_userns",
        forbidding: "1",
        allowing: "0",
        what: "AppArmor to allow user namespaces",
    },
];

/// Returns the distribution's programs for real nodes, or everything that the machine lacks. Programs that
/// are not installed are downloaded, unless something else is missing anyway.
pub(super) async fn check(
    settle: &Path,
    tools: &Toolbox,
    reporter: &Reporter,
) -> Result<Programs, Vec<Missing>> {
    if !cfg!(target_arch = "x86_64") {
        return Err(vec![Missing::new("an x86-64 machine", "their programs are pinned for no other")]);
    }
    let mut missing = Vec::new();
    if let Err(cause) = try_namespaces(settle).await {
        missing.extend(explain_refused_namespaces(&cause, Path::new("/proc/sys")));
    }
    missing.extend(IdMaps::for_this_user().err().unwrap_or_default());
    missing.extend(programs::unobtainable());
    if !missing.is_empty() {
        return Err(missing);
    }
    Programs::of_the_system(tools, reporter).await.map_err(|missing| vec![missing])
}

/// Tries to create a node's namespaces in a child process. Only a trial is conclusive, since containers and
/// security modules have many ways to forbid them.
async fn try_namespaces(settle: &Path) -> Result<(), String> {
    Task::Trial.run_to_end(settle, None).await
}

/// Returns the sysctls under `sysctls` that explain why the trial has failed. If none does, it quotes the
/// trial's own `cause`.
fn explain_refused_namespaces(cause: &str, sysctls: &Path) -> Vec<Missing> {
    let is_forbidding = |switch: &&Switch| {
        let value = fs::read_to_string(sysctls.join(switch.sysctl.replace('.', "/")));
        value.is_ok_and(|value| value.trim() == switch.forbidding)
    };
    let remedy = |switch: &Switch| format!("run `sudo sysctl {}={}`", switch.sysctl, switch.allowing);
    let mut missing: Vec<Missing> = SWITCHES
        .iter()
        .filter(is_forbidding)
        .map(|switch| Missing::new(switch.what, remedy(switch)))
        .collect();
    if missing.is_empty() {
        missing.push(Missing::new(
            "user namespaces",
            format!("{cause}; if this is a container, start it with `--privileged`"),
        ));
    }
    missing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_traced_to_the_setting_that_causes_it() {
        let sysctls = tempfile::tempdir().unwrap();
        let explain = || -> Vec<String> {
            explain_refused_namespaces("refused", sysctls.path()).iter().map(Missing::to_string).collect()
        };
        fs::create_dir(sysctls.path().join("kernel")).unwrap();
        fs::write(sysctls.path().join("kernel/unprivileged_userns_clone"), "1\n").unwrap();
        assert_eq!(
            explain(),
            ["user namespaces (refused; if this is a container, start it with `--privileged`)"]
        );

        fs::write(sysctls.path().join("kernel/apparmor_restrict_unprivileged_userns"), "1\n").unwrap();
        assert_eq!(
            explain(),
            [
                "AppArmor to allow user namespaces (run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`)"
            ]
        );
    }
}
