//! Builds container images for tests from this machine's files, in the format of `docker save`.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use crate::{run::Outcome, tools, tools::BUSYBOX, web::sha256};

/// The name of the image that [`crate::manifests`] use. It holds BusyBox and kubectl, and sleeps.
pub const TOOLS: &str = "example.test/tools:1";

/// An image of one layer. It always holds BusyBox, and sleeps unless it is given a program to run.
pub struct Image {
    /// For each path in the image, the file or folder on this machine to put there.
    files: BTreeMap<PathBuf, PathBuf>,
    /// The `config` section of the image's configuration, with its environment and command.
    config: Value,
}

impl Image {
    /// Returns an image that holds only BusyBox.
    pub fn busybox() -> Self {
        let image = Self {
            files: BTreeMap::new(),
            config: json!({"Env": ["PATH=/bin"], "Cmd": ["sleep", "999999"]}),
        };
        image.with("/bin/busybox", Path::new(BUSYBOX))
    }

    /// Returns an image that holds BusyBox and kubectl.
    pub fn tools() -> Self {
        Self::busybox().with_program(&tools::install(&tools::CLIENT).join("kubectl"))
    }

    /// Returns an image that runs this machine's Python, with the packages in the folder `site`.
    pub fn python(site: &Path) -> Self {
        let ask =
            "import os, sys; print(os.path.realpath(sys.executable)); print(os.path.dirname(os.__file__))";
        let answer = Outcome::of(Command::new("/usr/bin/python3").args(["-c", ask])).exits(0).stdout;
        let (python, library) = answer.trim().split_once('\n').unwrap();
        let mut image = Self::busybox().with(library, Path::new(library)).with("/site", site);
        let modules = Outcome::of(Command::new("find").arg(library).arg(site).args(["-name", "*.so"])).stdout;
        for program in modules.lines().chain([python]) {
            image = image.with_libraries_of(Path::new(program));
        }
        image.config = json!({"Env": ["PATH=/bin", "PYTHONPATH=/site", "USER=test"], "Entrypoint": [python]});
        image.with(python, Path::new(python))
    }

    /// Adds this machine's file or folder `source` to the image at `path`.
    pub fn with(mut self, path: &str, source: &Path) -> Self {
        self.files.insert(path.trim_start_matches('/').into(), source.into());
        self
    }

    /// Adds `program` with its libraries, and makes it the entry point.
    pub fn running(self, program: &Path) -> Self {
        let config = json!({"Env": ["PATH=/bin"], "Entrypoint": [program.file_name().unwrap().to_str()]});
        Self { config, ..self.with_program(program) }
    }

    /// Makes the image run as the user that Settle's `Dockerfile` names.
    pub fn unprivileged(mut self) -> Self {
        self.config["User"] = "65532".into();
        self
    }

    fn with_program(self, program: &Path) -> Self {
        let name = program.file_name().unwrap().display();
        self.with(&format!("/bin/{name}"), program).with_libraries_of(program)
    }

    /// Adds the dynamic loader, and the shared libraries that `ldd` lists for `program`.
    fn with_libraries_of(self, program: &Path) -> Self {
        let needed = Outcome::of(Command::new("ldd").arg(program)).stdout;
        let libraries = needed.split_whitespace().filter(|word| word.starts_with('/'));
        let libraries = libraries.chain(["/lib64/ld-linux-x86-64.so.2"]);
        libraries.fold(self, |image, library| image.with(library, Path::new(library)))
    }

    /// Returns an archive that holds the image under `name`.
    pub fn save(&self, name: &str) -> Vec<u8> {
        let layer = self.layer();
        let rootfs = json!({"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))]});
        let config = json!({"architecture": "amd64", "os": "linux", "config": self.config, "rootfs": rootfs});
        let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
        let mut archive = tar::Builder::new(Vec::new());
        for (file, bytes) in [
            ("manifest.json", manifest.to_string().into_bytes()),
            ("config.json", config.to_string().into_bytes()),
            ("layer.tar", layer),
        ] {
            archive
                .append_data(&mut header(tar::EntryType::Regular, 0o644, bytes.len()), file, &*bytes)
                .unwrap();
        }
        archive.into_inner().unwrap()
    }

    /// Returns the image's layer as a tar archive, with a link in `/bin` for each BusyBox command.
    fn layer(&self) -> Vec<u8> {
        let mut layer = tar::Builder::new(Vec::new());
        layer.mode(tar::HeaderMode::Deterministic);
        layer.sparse(false);
        layer.append_data(&mut header(tar::EntryType::Directory, 0o1777, 0), "tmp", &[][..]).unwrap();
        let mut queue: Vec<(PathBuf, PathBuf)> = self.files.clone().into_iter().collect();
        while let Some((path, source)) = queue.pop() {
            if let Ok(entries) = fs::read_dir(&source) {
                let names = entries.map(|entry| entry.unwrap().file_name());
                queue.extend(names.map(|name| (path.join(&name), source.join(&name))));
            } else if source.exists() {
                layer.append_path_with_name(source, path).unwrap();
            }
        }
        let applets = Outcome::of(Command::new(BUSYBOX).arg("--list")).exits(0).stdout;
        for applet in applets.lines().filter(|applet| *applet != "busybox") {
            layer
                .append_link(
                    &mut header(tar::EntryType::Symlink, 0o777, 0),
                    format!("bin/{applet}"),
                    "busybox",
                )
                .unwrap();
        }
        layer.into_inner().unwrap()
    }
}

fn header(kind: tar::EntryType, mode: u32, size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header
}
