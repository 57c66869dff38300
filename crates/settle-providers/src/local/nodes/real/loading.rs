//! Loads images into a cluster with real nodes, from its file or from `settle image load`, and records the
//! file's ports.

use std::path::PathBuf;

use settle_core::{
    Result,
    cluster_file::local::{BuiltinImage, Image},
    lifecycle::Version,
};
use settle_io::tools::pins;

use super::{cluster::RealNodes, images, records::NodeRecords};
use crate::local::{binaries::BinarySource, supervisor::Supervisor};

impl RealNodes {
    /// Fails if an image archive that the file lists does not exist.
    pub(crate) fn check_archives(&self) -> Result<()> {
        self.fingerprints().map(drop)
    }

    /// Loads the file's images, records its ports and downloads the programs. It starts nothing, and stores
    /// nothing until all the input has been checked.
    pub(super) async fn load_settings_and_images(
        &mut self,
        binaries: &BinarySource,
        version: Version,
    ) -> Result<()> {
        let mut records = NodeRecords::load(&self.dir)?;
        let ports = self.resolve_ports(&records)?;
        let fingerprints = self.fingerprints()?;
        let mut new_archives = Vec::new();
        for (image, fingerprint) in self.spec.images.iter().zip(&fingerprints) {
            if let Image::Archive(path) = &image.0
                && !records.images.contains(fingerprint)
            {
                new_archives.push(self.folder.join(path));
            }
        }
        let staged = self.store.stage(new_archives).await.map_err(|error| error.at(&self.images_at))?;

        let store = self.store.clone();
        let builtin = self.builtin_images();
        let tools = self.tools.clone();
        let reporter = self.reporter.clone();
        // Both of the jobs below may need this package, and one would then tell the user that it waits for
        // another run.
        if builtin.contains(&BuiltinImage::Coredns) {
            tools.install(&pins::COREDNS, &reporter).await?;
        }
        futures::try_join!(
            self.provide_programs(binaries, version),
            store.add_builtin(&builtin, &tools, &reporter)
        )?;
        self.commit_images(staged)?;
        records.is_starting = true;
        records.ports = ports;
        records.images = fingerprints;
        records.store(&self.dir)
    }

    /// Loads the images in `archives` into the cluster's store and, if the cluster is running, into its
    /// nodes.
    pub(super) async fn load_archives(
        &self,
        archives: &[PathBuf],
        has_api_server: bool,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        let staged = self.store.stage(archives.into()).await?;
        let mut records = NodeRecords::load(&self.dir)?;
        // With this flag set, the next `up` takes the images to the nodes if this run is killed or the
        // cluster is not running.
        let was_starting = std::mem::replace(&mut records.is_starting, true);
        records.store(&self.dir)?;
        self.commit_images(staged)?;
        if !has_api_server || !records.stopped_daemons().is_empty() {
            self.reporter
                .note("the cluster is not running; its nodes get the images at the next `settle up`");
            return Ok(());
        }
        records.watch(supervisor);
        let outcome = supervisor.unless_one_dies(self.tell_nodes_to_serve(&records)).await;
        records.is_starting = was_starting;
        outcome.and(records.store(&self.dir))
    }

    /// Returns true if the file's images are those in `records`, and none of the built-in ones has lost its
    /// data.
    pub(super) fn has_images_of_file(&self, records: &NodeRecords) -> Result<bool> {
        Ok(records.images == self.fingerprints()? && self.store.is_whole(&self.builtin_images())?)
    }

    /// Adds staged images to the cluster, and tells the user their names.
    fn commit_images(&self, staged: images::Staged) -> Result<()> {
        for name in self.store.commit(staged)? {
            self.reporter.note(format!("loaded image {name}"));
        }
        Ok(())
    }

    /// Returns a fingerprint for each entry of the file's `images`.
    fn fingerprints(&self) -> Result<Vec<String>> {
        let fingerprints = self.spec.images.iter().map(|image| images::fingerprint(&image.0, &self.folder));
        fingerprints.collect::<Result<_>>().map_err(|error| error.at(&self.images_at))
    }

    fn builtin_images(&self) -> Vec<BuiltinImage> {
        let builtin = self.spec.images.iter().filter_map(|image| match image.0 {
            Image::Builtin(builtin) => Some(builtin),
            Image::Archive(_) => None,
        });
        builtin.collect()
    }
}
