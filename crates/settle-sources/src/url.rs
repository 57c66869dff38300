//! Downloads manifests. One that has a checksum, or a pin in the lock, is verified and downloaded only once.

use settle_core::{
    Error, Result,
    event::Reporter,
    lock::{Source, SourceKind, is_digest},
};
use settle_io::web;

use crate::{
    manifest_file::{MAX_FILE_SIZE, ManifestFile},
    pins::public_url,
    remotes::Remotes,
    store::digest_of,
};

/// Downloads a manifest. Its checksum is `sha256`, or follows the URL as `#sha256=…`. Plain HTTP is allowed
/// only with a checksum.
pub(crate) async fn download(
    url: &str,
    sha256: Option<&str>,
    remotes: &Remotes,
    reporter: &Reporter,
) -> Result<ManifestFile> {
    let (url, fragment) = match url.split_once("#sha256=") {
        Some((url, checksum)) => (url, Some(checksum)),
        None => (url, None),
    };
    let name = web::redacted(url);
    let expected = sha256.or(fragment).map(|checksum| format!("sha256:{}", checksum.to_ascii_lowercase()));
    if expected.as_deref().is_some_and(|digest| !is_digest(digest)) {
        return Err(Error::input(format!("the sha256 of {name} is not 64 hexadecimal digits")));
    }
    let is_trusted = url.starts_with("https://") || (url.starts_with("http://") && expected.is_some());
    if !is_trusted {
        return Err(Error::input(format!("will not read {name}: only https URLs can be trusted")));
    }
    let download = async {
        let downloaded = web::download(url, MAX_FILE_SIZE, |_| {}).await;
        downloaded.map_err(|cause| Error::input(format!("cannot download {name}: {cause}")))
    };
    let Some(expected) = expected else {
        let source =
            Source { kind: SourceKind::Manifest, url: public_url(url), chart: None, reference: None };
        let bytes = remotes.pinned_by_digest(source, download, reporter).await?;
        return Ok(ManifestFile::new(&name, bytes));
    };
    if let Some(bytes) = remotes.store.by_digest(&expected) {
        return Ok(ManifestFile::new(&name, bytes));
    }
    let bytes = download.await?;
    let received = digest_of(&bytes);
    if received != expected {
        let details = [format!("expected {expected}"), format!("received {received}")]
            .map(|line| line.replace(':', " "));
        return Err(Error::input(format!("{name} has the wrong checksum")).details(details));
    }
    remotes.store.add(&bytes);
    Ok(ManifestFile::new(&name, bytes))
}
