use std::io::Write;

use super::*;

/// Returns a layer with one empty file that belongs to the user `id`. A tar archive with short ASCII names is
/// valid text.
fn layer_owned_by(id: u64) -> String {
    let mut builder = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_ustar();
    header.set_size(0);
    header.set_uid(id);
    builder.append_data(&mut header, "data", io::empty()).unwrap();
    String::from_utf8(builder.into_inner().unwrap()).unwrap()
}

fn config(architecture: &str, layer: &str) -> String {
    json!({"os": "linux", "architecture": architecture, "rootfs": {"diff_ids": [Digest::of(layer)]}})
        .to_string()
}

/// Returns a tar archive of these files. Contents that start with `-> ` make a symbolic link.
fn tarball(files: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, contents) in files {
        let mut header = tar::Header::new_gnu();
        if let Some(target) = contents.strip_prefix("-> ") {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_size(0);
            builder.append_link(&mut header, name, target).unwrap();
        } else {
            header.set_size(contents.len() as u64);
            builder.append_data(&mut header, name, contents.as_bytes()).unwrap();
        }
    }
    builder.into_inner().unwrap()
}

/// Returns an archive as `docker save` writes it, with one layer that is reached through a link.
fn docker_save(tags: Value, architecture: &str, layer: &str) -> Vec<u8> {
    let manifest = json!([{"Config": "c.json", "RepoTags": tags, "Layers": ["b/layer.tar"]}]).to_string();
    tarball(&[
        ("b/layer.tar", "-> ../a/layer.tar"),
        ("./a/layer.tar", layer),
        ("c.json", &config(architecture, layer)),
        ("manifest.json", &manifest),
    ])
}

/// Reads an archive from these bytes. An error is the cause alone, without the file's name.
fn load(bytes: &[u8]) -> Result<ImagesByName, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.oci.tar");
    fs::write(&path, bytes).unwrap();
    let loaded = read(&path, &Blobs(folder.path().join("blobs")), 65536);
    loaded.map_err(|error| error.message.split_once(".tar: ").unwrap().1.into())
}

#[test]
fn every_name_of_a_saved_image_is_loaded_with_or_without_gzip() {
    let layer = &*layer_owned_by(65536);
    let plain = docker_save(json!(["app:1", "example.test/app"]), "amd64", layer);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&plain).unwrap();
    for bytes in [plain, gzip.finish().unwrap()] {
        let names = load(&bytes).unwrap();
        assert_eq!(Vec::from_iter(names.keys()), ["docker.io/library/app:1", "example.test/app:latest"]);
        assert!(names.values().all(|image| image.blobs.contains(&Digest::of(layer))));
    }
}

#[test]
fn an_oci_index_leads_to_the_image_for_the_nodes() {
    let layer = &*layer_owned_by(65536);
    let describe = |text: &str| json!({"digest": Digest::of(text)});
    let config = config("amd64", layer);
    let manifest = json!({"config": describe(&config), "layers": [describe(layer)]}).to_string();
    let platforms = json!({"manifests": [
        {"digest": Digest::of("absent"), "platform": {"os": "linux", "architecture": "arm64"}},
        {"digest": Digest::of(&manifest), "platform": {"os": "linux", "architecture": "amd64"}},
    ]})
    .to_string();
    let annotations = json!({"org.opencontainers.image.ref.name": "v2"});
    let index =
        json!({"manifests": [{"digest": Digest::of(&platforms), "annotations": annotations}]}).to_string();
    let mut files =
        vec![("index.json", &*index), ("1", &platforms), ("2", &manifest), ("3", &config), ("4", layer)];
    assert_eq!(load(&tarball(&files)).unwrap()["docker.io/library/app:v2"].manifest, Digest::of(&manifest));

    files.pop();
    assert_eq!(
        load(&tarball(&files)).unwrap_err(),
        format!("blob {} is missing or damaged", Digest::of(layer))
    );
}

#[test]
fn each_kind_of_bad_archive_is_refused_with_its_cause() {
    let layer = &*layer_owned_by(65536);
    let good = docker_save(json!(["app"]), "amd64", layer);
    let cases = [
        (vec![b'x'; 2000], "it is not a whole tar archive"),
        (good[..1030].to_vec(), "it ends in the middle of a file"),
        (Vec::new(), "it has no manifest.json or index.json"),
        (tarball(&[("manifest.json", "[")]), "manifest.json is not JSON"),
        (docker_save(Value::Null, "amd64", layer), "no image in it has a name"),
        (docker_save(json!(["App"]), "amd64", layer), "`App` is not a valid name"),
        (docker_save(json!(["app"]), "arm64", layer), "its image is for `linux/arm64`"),
        (String::from_utf8_lossy(&good).replace("data", "date").into(), "a layer does not match its digest"),
        (docker_save(json!(["app"]), "amd64", "other bytes"), "a layer is not a whole tar archive"),
        (
            docker_save(json!(["app"]), "amd64", &layer_owned_by(65537)),
            "`data` in its image belongs to id 65537",
        ),
    ];
    for (bytes, cause) in cases {
        let refusal = load(&bytes).unwrap_err();
        assert!(refusal.starts_with(cause), "{refusal}");
    }
}
