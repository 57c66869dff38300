//! Runs a real image registry on loopback: the `registry` program of the CNCF's Distribution project.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::{Identity, Outcome, Running, Sandbox, eventually, images::Image, tools};

/// The only user that the registry accepts.
pub const USER: &str = "ann";
/// The password of [`USER`].
pub const PASSWORD: &str = "open-sesame";
/// The hash of [`PASSWORD`] for the registry's htpasswd file.
const BCRYPT_OF_PASSWORD: &str = "$2a$04$QoSMn719GUSlpgH/IPKTIe2uQWrqi.bauC3nHP56Y8BQAZUhm85xW";

/// A running registry that requires [`USER`] and [`PASSWORD`]. It stops when it is dropped.
pub struct Registry {
    /// The registry's host and port, as they appear in an image's name.
    pub address: String,
    folder: PathBuf,
    process: Running,
}

impl Registry {
    /// Starts a registry with its data in the sandbox. Returns `None` if the test has to be skipped.
    pub fn start(sandbox: &Sandbox) -> Option<Self> {
        Self::start_as(sandbox, None)
    }

    /// Does the same, with https if there is an `identity`.
    pub fn start_as(sandbox: &Sandbox, identity: Option<&Identity>) -> Option<Self> {
        let program = tools::prepared("registry/usr/bin/docker-registry")?;
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let folder = sandbox.path("registry");
        let users = sandbox.write("registry/users", format!("{USER}:{BCRYPT_OF_PASSWORD}\n"));
        let mut settings = json!({
            "version": "0.1",
            "http": {"addr": address},
            "storage": {"filesystem": {"rootdirectory": folder.join("data")}},
            "auth": {"htpasswd": {"realm": "test", "path": users}},
        });
        if let Some(Identity { certificate, key }) = identity {
            let (certificate, key) =
                (sandbox.write("registry/tls.crt", certificate), sandbox.write("registry/tls.key", key));
            settings["http"]["tls"] = json!({"certificate": certificate, "key": key});
        }
        let settings = sandbox.write("registry/settings.json", settings.to_string());
        let login =
            json!({"auths": {&address: {"auth": BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"))}}});
        sandbox.write("registry/config.json", login.to_string());
        let mut process = Running::start(Command::new(program).arg("serve").arg(settings));
        eventually("the registry listens", || {
            assert!(process.is_running(), "{}", process.output());
            TcpStream::connect(&address).ok()
        });
        Some(Self { address, folder, process })
    }

    /// Pushes `image` with crane. `name` is a repository and a tag.
    pub fn push(&self, image: &Image, name: &str) {
        let archive = self.folder.join("image.tar");
        let reference = format!("{}/{name}", self.address);
        fs::write(&archive, image.save(&reference)).unwrap();
        let mut crane = Command::new(tools::install(&tools::CRANE).join("crane"));
        Outcome::of(crane.env("DOCKER_CONFIG", &self.folder).arg("push").arg(archive).arg(reference))
            .exits(0);
    }

    /// Returns the file in which the registry keeps the blob with this `sha256:` digest.
    pub fn blob(&self, digest: &str) -> PathBuf {
        let hex = digest.trim_start_matches("sha256:");
        self.folder.join(format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }

    /// Returns how many layers, configurations and manifests Settle has downloaded, according to the access
    /// log.
    pub fn downloads(&self) -> usize {
        let log = self.process.output().stdout;
        let is_download =
            |line: &&str| line.contains("\"GET /v2/") && line.contains("\" 200 ") && line.contains("settle/");
        log.lines().filter(is_download).count()
    }
}
