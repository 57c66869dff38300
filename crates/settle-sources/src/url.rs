//! Downloads manifests. One that has a checksum is verified, and downloaded only once.

use std::fs;

use settle_core::{Error, Result};
use settle_io::{tools::Toolbox, web};
use sha2::{Digest, Sha256};

use crate::{
    cache,
    manifest_file::{MAX_FILE_SIZE, ManifestFile},
};

/// Downloads a manifest. Its checksum is `sha256`, or follows the URL as `#sha256=…`. Plain HTTP is allowed
/// only with a checksum.
pub(crate) async fn download(
    url: &str,
    sha256: Option<&str>,
    tools: Option<&Toolbox>,
) -> Result<ManifestFile> {
    let (url, fragment) = match url.split_once("#sha256=") {
        Some((url, checksum)) => (url, Some(checksum)),
        None => (url, None),
    };
    let name = web::redacted(url);
    let expected = sha256.or(fragment).map(str::to_ascii_lowercase);
    if expected.as_deref().is_some_and(|checksum| !is_sha256(checksum)) {
        return Err(Error::input(format!("the sha256 of {name} is not 64 hexadecimal digits")));
    }
    let is_trusted = url.starts_with("https://") || (url.starts_with("http://") && expected.is_some());
    if !is_trusted {
        return Err(Error::input(format!("will not read {name}: only https URLs can be trusted")));
    }

    let cached =
        tools.zip(expected.as_ref()).map(|(tools, checksum)| tools.cache.join("sources").join(checksum));
    if let Some(path) = &cached
        && let Ok(bytes) = fs::read(path)
        && Some(sha256_of(&bytes)) == expected
    {
        return Ok(ManifestFile::new(name, bytes));
    }

    let bytes = web::download(url, MAX_FILE_SIZE, |_| {})
        .await
        .map_err(|cause| Error::input(format!("cannot download {name}: {cause}")))?;
    if let Some(expected) = expected {
        let received = sha256_of(&bytes);
        if received != expected {
            let details = [format!("expected sha256 {expected}"), format!("received sha256 {received}")];
            return Err(Error::input(format!("{name} has the wrong checksum")).details(details));
        }
    }
    if let Some(path) = &cached {
        cache::store(path, &bytes);
    }
    Ok(ManifestFile::new(name, bytes))
}

fn is_sha256(text: &str) -> bool {
    hex::decode(text).is_ok_and(|bytes| bytes.len() == Sha256::output_size())
}

fn sha256_of(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
