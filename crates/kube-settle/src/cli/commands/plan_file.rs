//! Writes the file of `plan --out`, reads it for `--plan`, and gives a request the flags that it holds.

use std::{fs::File, io::Read, path::Path};

use settle_core::{
    Error, Result,
    event::Reporter,
    saved_plan::{EncryptedPlan, MAX_SIZE, PlanFlags, SavedPlan},
};
use settle_engine::Origin;
use settle_io::{files, tools::Toolbox};
use settle_sources::Sops;

use crate::{
    cli::environment,
    request::{Apply, Converge, Readiness},
};

/// How every saved plan begins.
const FIRST_BYTES: &[u8] = br#"{"format":"#;

/// Fails if saving a plan at `path` would replace anything but an earlier plan or an empty file.
pub(super) fn check_target(path: &Path) -> Result<()> {
    let is_replaceable = || {
        path.is_file()
            && start_of(path, FIRST_BYTES.len() as u64)
                .is_ok_and(|start| start.is_empty() || start == FIRST_BYTES)
    };
    if path == Path::new("-") || (path.exists() && !is_replaceable()) {
        return Err(Error::input(format!("will not save a plan as `{}`", path.display()))
            .hint("name a new file, or one that holds an earlier plan"));
    }
    if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
        return Err(Error::input(format!("cannot save the plan: there is no folder {}", folder.display())));
    }
    Ok(())
}

/// A plan with decrypted values is encrypted in turn for each set of keys that those came under. Whoever can read it could
/// therefore read every one of its files.
pub(super) async fn write(path: &Path, plan: &SavedPlan, reporter: &Reporter) -> Result<()> {
    let tools = toolbox();
    let sops = Sops { tools: tools.as_ref(), reporter };
    let mut bytes = plan.to_bytes()?;
    for rule in &plan.bundle.decrypted().creation_rules {
        bytes = EncryptedPlan::to_bytes(sops.encrypt_bytes("the plan", &bytes, rule).await?);
    }
    files::write_private(path, bytes)
}

pub(super) async fn read(path: &Path, reporter: &Reporter) -> Result<SavedPlan> {
    let name = path.display().to_string();
    let mut bytes =
        start_of(path, MAX_SIZE + 1).map_err(|error| Error::input(format!("cannot read {name}: {error}")))?;
    if bytes.len() as u64 > MAX_SIZE {
        return Err(Error::input(format!("{name} is larger than {} MiB, so it is no plan", MAX_SIZE >> 20)));
    }
    let tools = toolbox();
    while let Some(EncryptedPlan { encrypted, .. }) = EncryptedPlan::parse(&bytes) {
        bytes = Sops { tools: tools.as_ref(), reporter }.decrypt_bytes(&name, &encrypted).await?;
    }
    SavedPlan::parse(&name, &bytes)
}

pub(super) fn apply_request(plan: &SavedPlan, request: Apply) -> Apply {
    let PlanFlags { prune, adopt, delete_data, .. } = plan.flags;
    let (readiness, origin) = (readiness(plan, request.readiness), origin(plan, request.origin));
    Apply { prune, adopt, delete_data, readiness, origin, ..request }
}

/// The plan has shown every removal, so none is asked about again.
pub(super) fn converge_request(plan: SavedPlan, request: Converge) -> Converge {
    let PlanFlags { adopt, delete_data, only, .. } = plan.flags.clone();
    let (readiness, origin) = (readiness(&plan, request.readiness), origin(&plan, request.origin));
    Converge {
        adopt,
        delete_data,
        only,
        readiness,
        origin,
        yes: true,
        saved_plan: Some(plan.into()),
        ..request
    }
}

fn readiness(plan: &SavedPlan, readiness: Readiness) -> Readiness {
    Readiness { rehearse: plan.flags.rehearse, skip_webhooks: plan.flags.skip_webhooks.clone(), ..readiness }
}

/// The commit is the one that was planned, whatever is checked out by now.
fn origin(plan: &SavedPlan, origin: Origin) -> Origin {
    Origin { folder: None, commit: plan.commit.clone(), job: origin.job }
}

fn toolbox() -> Option<Toolbox> {
    environment::cache().ok().map(|cache| Toolbox::new(cache, environment::mirror()))
}

fn start_of(path: &Path, length: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}
