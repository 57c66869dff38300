//! Checks the versions of kubeadm and the kubelet that the user's steps have installed on a host.

use settle_core::{Error, Result, lifecycle::Version};
use settle_provision::Provisioner;

/// The oldest minor version of kubeadm that reads the configuration which Settle writes.
const MIN_KUBEADM_MINOR: u32 = 31;
const HINT: &str = "install it in a step with `when: changed` that uses $SETTLE_VERSION";

/// Returns the version of a host's kubeadm. It fails if kubeadm is missing, too old or not of the `wanted` version.
pub(super) async fn kubeadm(provisioner: &Provisioner<'_>, wanted: Option<Version>) -> Result<Version> {
    let version = version_of(provisioner, "kubeadm", "version -o short", wanted).await?;
    if version.minor < MIN_KUBEADM_MINOR {
        return Err(Error::failed(format!(
            "it has kubeadm {version}, and Settle needs kubeadm 1.{MIN_KUBEADM_MINOR} or later"
        )));
    }
    Ok(version)
}

/// Fails if a host's kubelet is missing or not of the `wanted` version.
pub(super) async fn kubelet(provisioner: &Provisioner<'_>, wanted: Option<Version>) -> Result<()> {
    version_of(provisioner, "kubelet", "--version", wanted).await.map(drop)
}

/// Runs `program` with the `arguments` that make it print its version, and compares that with the `wanted` one.
async fn version_of(
    provisioner: &Provisioner<'_>,
    program: &str,
    arguments: &str,
    wanted: Option<Version>,
) -> Result<Version> {
    let answer = provisioner.ask(&format!("run {program}"), &format!("{program} {arguments}")).await;
    let text = answer.map_err(|error| error.hint(HINT))?;
    match (text.split_whitespace().find_map(Version::parse), wanted) {
        (None, _) => Err(Error::failed(format!("its {program} printed no version"))
            .details(text.lines().map(|line| format!("| {line}")))),
        (Some(version), Some(wanted)) if !version.satisfies(wanted) => {
            Err(Error::failed(format!("it has {program} {version}, and the cluster needs {wanted}"))
                .hint(HINT))
        }
        (Some(version), _) => Ok(version),
    }
}
