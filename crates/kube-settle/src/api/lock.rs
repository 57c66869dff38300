//! `settle lock` and `settle vendor`. Neither needs a cluster or a key.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use settle_core::{
    Error, Result,
    cluster_file::{ProviderSpec, environments_of},
    event::Reporter,
    lock::{self, Lock},
    text::count,
};
use settle_engine::{DEFAULT_TIMEOUT, Deadline};
use settle_io::{files, tools::Package};
use settle_sources::{Loader, Shared, Unpinned};

use crate::{
    cluster::{folder_of, lock_file, parse_file, read_text},
    request::Converge,
};

/// What has been fetched for a cluster file.
struct Fetched {
    earlier: Option<Lock>,
    lock: Lock,
    /// The sources of each environment.
    sources: Vec<Shared>,
    /// The programs that the addons and the providers need, by their names.
    programs: BTreeMap<&'static str, Package>,
    has_real_nodes: bool,
}

/// Pins the sources that the lock lacks, or with `update` all of them, and drops the pins that nothing uses.
pub(crate) async fn lock(request: &Converge, update: bool, reporter: &Reporter) -> Result<()> {
    if update && request.locked {
        return Err(Error::input("--update cannot be combined with --locked"));
    }
    let fetched = deadline(request).bound("fetching the sources", fetch(request, update, reporter)).await?;
    write(request, &fetched, reporter)?;
    let has_new_pins = fetched.lock.pins_since(&fetched.earlier.unwrap_or_default()).next().is_some();
    if has_new_pins && let Some(folder) = &fetched.lock.vendor {
        let folder = folder_of(request).join(folder);
        reporter
            .warn(format!("{} lacks what has just been pinned; run `settle vendor` again", folder.display()));
    }
    Ok(())
}

/// Does what [`lock()`] does, copies the sources and the programs into `folder`, and has the lock name that.
pub(crate) async fn vendor(request: &Converge, folder: &Path, reporter: &Reporter) -> Result<()> {
    let work = async {
        let mut fetched = fetch(request, false, reporter).await?;
        fs::create_dir_all(folder).map_err(files::cannot("create", folder))?;
        for shared in &fetched.sources {
            shared.remotes.store.copy_used_to(folder)?;
        }
        let tools = lock_file::toolbox(request, fetched.earlier.as_ref());
        for package in fetched.programs.values() {
            tools.copy_to(package, folder, reporter).await?;
        }
        fetched.lock.vendor = Some(relative(folder, &folder_of(request).join("."))?);
        Ok(fetched)
    };
    let fetched = deadline(request).bound("fetching the sources and programs", work).await?;
    write(request, &fetched, reporter)?;
    reporter.note(format!(
        "{} has the sources, and {}",
        folder.display(),
        count(fetched.programs.len(), "program")
    ));
    if fetched.has_real_nodes {
        reporter.warn("real nodes also need the distribution's containerd and nftables, and their pods' images; list those as archives under `images`");
    }
    Ok(())
}

fn deadline(request: &Converge) -> Deadline {
    Deadline::after(request.timeout.unwrap_or(DEFAULT_TIMEOUT))
}

/// Fetches for the environment that was chosen, or else for each in turn.
async fn fetch(request: &Converge, update: bool, reporter: &Reporter) -> Result<Fetched> {
    if request.file == Path::new("-") {
        return Err(Error::input("a lock belongs beside its cluster file").hint("name the file with -f"));
    }
    let text = read_text(request)?;
    let mut environments: Vec<Option<String>> =
        environments_of(&text.name, &text.bytes)?.into_iter().map(Some).collect();
    if environments.is_empty() || request.environment.is_some() {
        environments = vec![request.environment.clone()];
    }
    let file_name = lock_file::file_name(request);
    let earlier = lock_file::read(request)?;
    let mut lock = earlier.clone().unwrap_or_default();
    lock.forget(&file_name, request.environment.as_deref());
    for gone in lock.files().iter().filter(|file| !folder_of(request).join(file).exists()) {
        lock.forget(gone, None);
    }
    let mut fetched =
        Fetched { earlier, lock, sources: Vec::new(), programs: BTreeMap::new(), has_real_nodes: false };

    // Each environment gets the pins of those before it, in case a branch moves meanwhile.
    let mut known = fetched.earlier.clone().filter(|_| !update);
    let unpinned = if request.locked { Unpinned::Refused } else { Unpinned::Added };
    for environment in environments {
        let user = lock::user_name(&file_name, environment.as_deref());
        let file = parse_file(&Converge { environment, ..request.clone() }, &text, reporter)?;
        let tools = lock_file::toolbox(request, fetched.earlier.as_ref());
        let shared = lock_file::shared(request, tools, known.clone(), unpinned, reporter);
        let loader = Loader { base: folder_of(request), ..Loader::here(&shared, reporter) };
        let mut programs = settle_sources::fetch_all(&file, loader).await?;
        shared.remotes.pins.check_for_leftovers(&user)?;
        programs.extend(settle_providers::packages(&file)?);
        if let ProviderSpec::Local(spec) = &file.spec.provider {
            fetched.has_real_nodes |= spec.may_have_real_nodes();
        }
        known.get_or_insert_default().add(&user, shared.remotes.pins.found());
        fetched.lock.add(&user, shared.remotes.pins.found());
        fetched.programs.extend(programs.into_iter().map(|package| (package.name(), package)));
        fetched.sources.push(shared);
    }
    Ok(fetched)
}

/// Writes the lock if it has changed, and says how.
fn write(request: &Converge, Fetched { earlier, lock, .. }: &Fetched, reporter: &Reporter) -> Result<()> {
    let path = lock_file::path(request);
    if earlier.as_ref() == Some(lock) {
        reporter.note(format!(
            "{} is up to date; `settle lock --update` looks for newer sources",
            path.display()
        ));
        return Ok(());
    }
    if request.locked {
        return Err(Error::input(format!("{} would change", path.display())).hint("leave out --locked"));
    }
    files::write_for_all(&path, &lock.to_yaml()?)?;
    let earlier = earlier.clone().unwrap_or_default();
    for (source, pin) in lock.pins_since(&earlier) {
        reporter.note(format!("pinned {source} to {pin}"));
    }
    for (source, _) in earlier.pins().filter(|(source, _)| lock.get(source).is_none()) {
        reporter.note(format!("dropped {source}"));
    }
    reporter.note(format!("{} pins {}", path.display(), count(lock.pins().count(), "source")));
    Ok(())
}

/// Returns the way from the folder `from` to `folder`, so that the two can be moved together.
fn relative(folder: &Path, from: &Path) -> Result<PathBuf> {
    let real = |path: &Path| path.canonicalize().map_err(files::cannot("find", path));
    let (folder, from) = (real(folder)?, real(from)?);
    let common = folder.iter().zip(&from).take_while(|(one, other)| one == other).count();
    let up = from.iter().skip(common).map(|_| "..".as_ref());
    let way: PathBuf = up.chain(folder.iter().skip(common)).collect();
    Ok(if way.as_os_str().is_empty() { ".".into() } else { way })
}
