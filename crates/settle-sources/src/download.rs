//! Manifests from a URL. One with a checksum is verified, and fetched only once.

use settle_core::{Error, Result};
use settle_io::{files, web};
use sha2::{Digest, Sha256};

use crate::{Loader, MAX_FILE, ManifestFile};

impl Loader<'_> {
    /// The checksum may also follow the URL as `#sha256=…`.
    pub(crate) async fn download(self, url: &str, sha256: Option<&str>) -> Result<ManifestFile> {
        let (url, fragment) = url.split_once("#sha256=").map_or((url, None), |(url, sum)| (url, Some(sum)));
        let (name, expected) = (web::shown(url), sha256.or(fragment).map(str::to_ascii_lowercase));
        if expected
            .as_ref()
            .is_some_and(|sum| hex::decode(sum).map_or(true, |bytes| bytes.len() != Sha256::output_size()))
        {
            return Err(Error::input(format!("the sha256 of {name} is not 64 hexadecimal digits")));
        }
        if !(url.starts_with("https://") || (url.starts_with("http://") && expected.is_some())) {
            return Err(Error::input(format!("will not read {name}: only https URLs can be trusted")));
        }
        let folder = self.tools.map(|tools| tools.cache.join("sources"));
        let kept = folder.as_ref().zip(expected.as_ref()).map(|(folder, sum)| folder.join(sum));
        let checksum = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
        if let Some(bytes) = kept
            .as_ref()
            .and_then(|path| std::fs::read(path).ok())
            .filter(|bytes| Some(checksum(bytes)) == expected)
        {
            return Ok(ManifestFile { name, bytes });
        }

        let bytes = web::download(url, MAX_FILE, |_| {})
            .await
            .map_err(|cause| Error::input(format!("cannot download {name}: {cause}")))?;
        if let Some(expected) = expected.filter(|expected| *expected != checksum(&bytes)) {
            let details =
                [format!("expected sha256 {expected}"), format!("received sha256 {}", checksum(&bytes))];
            return Err(Error::input(format!("{name} has the wrong checksum")).details(details));
        }
        if let Some((folder, path)) = folder.zip(kept) {
            let _it_can_be_fetched_again =
                files::create_private_dir(&folder).and_then(|()| files::write_private(&path, &bytes));
        }
        Ok(ManifestFile { name, bytes })
    }
}
