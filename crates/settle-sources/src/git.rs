//! Fetches one commit's files with the user's own `git`, so that their credentials, proxies and URL rewrites work.
//!
//! Nothing is checked out. `git archive` gives the files, and so no hook, filter or submodule of the repository is run.

use std::{
    env, fs,
    io::{self, IsTerminal},
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use settle_core::{
    Error, Result,
    cluster_file::GitSource,
    lock::{Pin, Source, SourceKind, is_commit},
};
use tokio::process::Command;

use crate::{
    archive::{self, Unpacker},
    pins::public_url,
    program,
    scratch::Scratch,
    store::{Store, digest_of, short_digest},
    tenant::{Credentials, Login},
};

/// The variables that tell git of another repository, as they do when Settle runs in a hook.
const REPOSITORY_VARIABLES: [&str; 6] = [
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
];
/// All that a tenant's git gets of the operator's environment.
const TENANT_VARIABLES: [&str; 5] = ["PATH", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"];
/// These override the repository's own attributes, so that the archive has every file just as it was committed.
const ATTRIBUTES: &str = "* -export-ignore -export-subst -text -eol -ident -filter -working-tree-encoding\n";

pub(crate) fn source(git: &GitSource) -> Source {
    Source { kind: SourceKind::Git, url: public_url(&git.url), chart: None, reference: git.reference.clone() }
}

/// Returns the files of the commit that is `pinned`, or else of the one that the source's ref names now.
pub(crate) async fn fetch(
    git: &GitSource,
    pinned: Option<Pin>,
    base: &Path,
    credentials: Credentials<'_>,
    store: &Store,
) -> Result<(Scratch, Pin)> {
    let remote = Remote { git, base, credentials, repository: Scratch::new()? };
    let given = git
        .reference
        .as_ref()
        .map(|reference| reference.to_lowercase())
        .filter(|reference| is_commit(reference));
    let commit = match pinned.as_ref().map(|pinned| pinned.pin.clone()).or(given) {
        Some(commit) => commit,
        None => remote.resolve().await?,
    };
    let name = format!("git-{}-{commit}.tar", short_digest(&public_url(&git.url)));
    let tar = match store.by_name(&name, pinned.and_then(|pinned| pinned.archive).as_deref()) {
        Some(tar) => tar,
        None => remote.archive(&commit).await.inspect(|tar| store.add_as(&name, tar))?,
    };
    let mut unpacker = Unpacker::new()?;
    let folder = unpacker.add_tar(tar.as_slice()).and_then(|()| unpacker.finish());
    let folder = folder.map_err(|error| Error::input(format!("cannot unpack {}: {error}", source(git))))?;
    Ok((folder, Pin { archive: Some(digest_of(&tar)), ..Pin::new(commit) }))
}

struct Remote<'a> {
    git: &'a GitSource,
    /// The folder that the path of a local repository starts from.
    base: &'a Path,
    credentials: Credentials<'a>,
    repository: Scratch,
}

impl Remote<'_> {
    /// Returns the commit that the ref names. As in git, a tag comes before a branch of the same name.
    async fn resolve(&self) -> Result<String> {
        let reference = self.git.reference.as_deref().unwrap_or("HEAD");
        let names = [reference.into(), format!("refs/tags/{reference}"), format!("refs/heads/{reference}")];
        // An annotated tag is listed twice, and the second line has its commit.
        let names: Vec<String> =
            names.into_iter().flat_map(|name: String| [format!("{name}^{{}}"), name]).collect();
        let mut arguments = vec!["ls-remote", "--", &self.git.url];
        arguments.extend(names.iter().map(String::as_str));
        let listing = self.run(&arguments).await?;
        let listed: Vec<(&str, &str)> = listing.lines().filter_map(|line| line.split_once('\t')).collect();
        let found = names
            .iter()
            .find_map(|name| listed.iter().find(|(hash, other)| other == name && is_commit(hash)));
        found.map(|(hash, _)| (*hash).into()).ok_or_else(|| {
            let may_be_commit = reference.bytes().all(|byte| byte.is_ascii_hexdigit());
            Error::input(format!("{} has no branch or tag `{reference}`", public_url(&self.git.url)))
                .maybe_hint(may_be_commit.then(|| "write a commit's hash in full".into()))
        })
    }

    async fn archive(&self, commit: &str) -> Result<Vec<u8>> {
        let url = &self.git.url;
        let format = if commit.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        self.run(&["init", "--quiet", "--bare", "--template=", format]).await?;
        self.repository.write("info/attributes", ATTRIBUTES)?;
        let fetch = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"];
        if self.run(&[&fetch[..], &["--depth=1", "--", url, commit]].concat()).await.is_err() {
            // Some servers give out neither a shallow history nor a commit by its hash.
            let everything = ["--", url, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
            self.run(&[&fetch[..], &everything].concat()).await?;
        }
        let tar = self.repository.path().join("files.tar");
        let output = format!("--output={}", tar.display());
        self.run(&["archive", "--format=tar", &output, &format!("{commit}^{{commit}}")]).await.map_err(
            |error| {
                let message = format!("{} has no commit {commit}", public_url(url));
                Error::input(message)
                    .details(error.details)
                    .hint("if its history has been rewritten, `settle lock --update` pins what is there now")
            },
        )?;
        let read = fs::metadata(&tar).and_then(|file| {
            if file.len() > archive::MAX_SIZE { Err(archive::too_large()) } else { fs::read(&tar) }
        });
        read.map_err(|error| Error::input(format!("cannot read {}: {error}", source(self.git))))
    }

    async fn run(&self, arguments: &[&str]) -> Result<String> {
        if !program::is_in_path("git") {
            return Err(
                Error::input(format!("cannot fetch {} without `git`", source(self.git))).hint("install git")
            );
        }
        let failure = format!("git cannot fetch {}", source(self.git));
        let output =
            program::output(self.command().args(arguments), &failure).await.map_err(|mut error| {
                // git repeats the URL, whose user name may be a token.
                let host = self.git.url.split('/').nth(2).unwrap_or_default();
                if let Some((user, _)) = host.rsplit_once('@').filter(|_| self.git.url.starts_with("http")) {
                    error.details.iter_mut().for_each(|line| *line = line.replace(&format!("{user}@"), ""));
                }
                error
            })?;
        Ok(String::from_utf8_lossy(&output).into())
    }

    fn command(&self) -> Command {
        let mut git = program::command("git");
        match self.credentials {
            Credentials::OfUser => {
                for variable in REPOSITORY_VARIABLES {
                    git.env_remove(variable);
                }
                git.current_dir(self.base.join("."));
                git.envs((!io::stdin().is_terminal()).then_some(("GIT_TERMINAL_PROMPT", "0")));
            }
            Credentials::OfTenant(login) => self.confine(&mut git, login),
        }
        git.env("GIT_DIR", self.repository.path());
        // Neither may leave a process behind that outlives the fetch.
        git.args(["-c", "gc.auto=0", "-c", "maintenance.auto=false"]);
        // The lock has the archive's digest, which must not depend on who has made it.
        git.args(["-c", "tar.umask=0002"]);
        git
    }

    /// Takes away the operator's own settings and credentials, and every protocol but https.
    fn confine(&self, git: &mut Command, login: Option<&Login>) {
        git.env_clear().envs(TENANT_VARIABLES.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        git.envs(env::var_os("SSL_CERT_FILE").map(|file| ("GIT_SSL_CAINFO", file)));
        git.env("HOME", self.repository.path());
        git.envs([
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_ALLOW_PROTOCOL", "https"),
        ]);
        if let Some(Login { username, password }) = login {
            let header =
                format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}")));
            // git would send the header on to wherever it is redirected.
            git.envs([
                ("GIT_CONFIG_COUNT", "2"),
                ("GIT_CONFIG_KEY_0", "http.extraHeader"),
                ("GIT_CONFIG_VALUE_0", &header),
                ("GIT_CONFIG_KEY_1", "http.followRedirects"),
                ("GIT_CONFIG_VALUE_1", "false"),
            ]);
        }
    }
}
