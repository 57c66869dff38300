//! Lists the programs that a new local cluster would download.

use std::path::Path;

use settle_core::{
    Result,
    cluster_file::{ClusterFile, LocalSpec, Short, local::Image},
};
use settle_io::tools::Package;

use super::{
    binaries::BinarySource,
    nodes::real::{SHARED_PACKAGES, builtin_package},
};

pub(crate) fn packages(file: &ClusterFile, spec: &LocalSpec) -> Result<Vec<Package>> {
    let mut packages = BinarySource::new(file, spec, Path::new("")).packages(spec.may_have_real_nodes())?;
    if spec.may_have_real_nodes() {
        packages.extend(SHARED_PACKAGES);
        for Short(image) in &spec.images {
            if let Image::Builtin(image) = image {
                packages.push(builtin_package(*image));
            }
        }
    }
    Ok(packages)
}
