//! Refuses kinds that the cluster does not serve and that nothing could install.

use settle_core::{Error, Json, Object, Result, cluster_file, kinds, plan::Plan};
use settle_kube::{Discovery, Lookup};

/// Returns an error for the first object whose kind can never be served. A custom kind that the input does not define
/// passes, since an operator may install it during the run.
pub(crate) fn check_kinds(plan: &Plan, discovery: &Discovery) -> Result<()> {
    for object in &plan.objects {
        if matches!(discovery.find(&object.id.kind, Some(object.version())), Lookup::Missing) {
            check_missing_kind(object, plan, discovery).map_err(|error| error.at(&object.location))?;
        }
    }
    Ok(())
}

fn check_missing_kind(object: &Object, plan: &Plan, discovery: &Discovery) -> Result<()> {
    let kind = &object.id.kind;
    let defines_it =
        |crd: &&Object| crd.id.kind.pair() == kinds::CRD && kinds::defined_by(&crd.body) == *kind;
    match plan.objects.iter().find(defines_it) {
        Some(crd) if serves(crd, object.version()) => Ok(()),
        Some(crd) => Err(Error::input(format!("{} does not serve {}", crd.id, object.api_version()))),
        None if cluster_file::is_cluster(&object.body) => {
            Err(Error::input("this is a cluster file, not a manifest")
                .hint("bring it up with `settle up -f`"))
        }
        // A CRD or an APIService can add only a group that has a dot in its name.
        None if kinds::is_built_in(kind) || !kind.group.contains('.') => {
            Err(Error::input(format!("the cluster has no kind {} in {}", kind.kind, object.api_version()))
                .maybe_hint(discovery.suggest(kind)))
        }
        None => Ok(()),
    }
}

fn serves(crd: &Object, version: &str) -> bool {
    crd.body["spec"]["versions"]
        .items()
        .iter()
        .any(|entry| entry["name"] == version && entry["served"] == true)
}
