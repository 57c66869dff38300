//! The addons of a cluster file. They are read side by side, and charts are then rendered for the cluster.

use std::{collections::BTreeSet, path::Path};

use futures::future::{join_all, try_join_all};
use serde_json::{Map, Value};
use settle_core::{
    Error, Object, Result,
    chart::{self, DeleteHooks, HookPhase, Release},
    cluster_file::{self, ClusterFile, Short},
    event::Reporter,
    manifest,
    plan::Addon,
    text::did_you_mean,
    yaml::Variables,
};

use crate::{
    Loader, RenderContext, decode_with,
    helm::{Chart, Rendering},
};

/// A chart may render only what another's CRDs allow, and a third may depend on that.
const MAX_PASSES: usize = 3;
const OTHER_TIME_ZONE: &str = "Etc/GMT-13";

pub struct Addons<'a> {
    file: &'a ClusterFile,
    /// With their positions in the file.
    plain: Vec<(usize, Vec<Object>)>,
    charts: Vec<(usize, Chart)>,
}

enum Read {
    Plain(Vec<Object>),
    Chart(Box<Chart>),
}

impl<'a> Addons<'a> {
    /// All that are enabled, or those of them in `only`. The credentials addon is not read here.
    pub async fn read(
        file: &'a ClusterFile,
        only: &[String],
        reader: Loader<'_>,
        variables: Variables<'_>,
    ) -> Result<Self> {
        let names = || file.spec.addons.iter().map(|addon| addon.name.as_str());
        if let Some(name) = only.iter().find(|name| !names().any(|other| other == *name)) {
            return Err(
                Error::input(format!("there is no addon `{name}`")).maybe_hint(did_you_mean(name, names()))
            );
        }
        let is_wanted = |addon: &cluster_file::AddonSpec| {
            addon.enabled && addon.credentials.is_none() && (only.is_empty() || only.contains(&addon.name))
        };
        let wanted: Vec<usize> =
            (0..file.spec.addons.len()).filter(|index| is_wanted(&file.spec.addons[*index])).collect();
        let mut addons = Self { file, plain: Vec::new(), charts: Vec::new() };
        // The first error in the file is the one to show, however quick the others are.
        for (index, read) in wanted
            .iter()
            .zip(join_all(wanted.iter().map(|index| read_one(file, *index, reader, variables))).await)
        {
            match read? {
                Read::Plain(objects) => addons.plain.push((*index, objects)),
                Read::Chart(chart) => addons.charts.push((*index, *chart)),
            }
        }
        Ok(addons)
    }

    /// All that was read, for a digest.
    pub fn contents(&self) -> impl Iterator<Item = String> {
        let plain = self.plain.iter().flat_map(|(_, objects)| objects).map(|object| object.body.to_string());
        plain.chain(self.charts.iter().map(|(_, chart)| chart.digest.clone()))
    }

    pub fn has_charts(&self) -> bool {
        !self.charts.is_empty()
    }

    pub async fn render(&self, site: &RenderContext, reporter: &Reporter) -> Result<Vec<Addon>> {
        let name = |index: usize| self.file.spec.addons[index].name.as_str();
        let releases = try_join_all(self.charts.iter().map(|(index, chart)| async move {
            site.release(name(*index), chart, reporter).await.map_err(placed(self.file, *index, "helm"))
        }))
        .await?;
        // What the file itself installs counts, so that the first run renders what later ones will.
        let mut apis = site.apis();
        apis.extend(self.plain.iter().flat_map(|(_, objects)| chart::capabilities_defined(objects)));
        let mut renders = Vec::new();
        for _ in 0..MAX_PASSES {
            renders = join_all(
                self.charts
                    .iter()
                    .zip(&releases)
                    .map(|((_, chart), (release, _))| render_twice(chart, release, site, &apis)),
            )
            .await;
            let known = apis.len();
            apis.extend(renders.iter().flatten().flat_map(|[first, _]| chart::capabilities_defined(first)));
            if apis.len() == known {
                break;
            }
        }

        let charts = self.charts.iter().zip(releases).zip(renders).map(
            |(((index, chart), release), renders)| async move {
                let finished = async { self.finish(*index, chart, release, renders?, site, reporter).await };
                Ok((*index, finished.await.map_err(placed(self.file, *index, "helm"))?))
            },
        );
        let mut addons: Vec<(usize, Addon)> = try_join_all(charts).await?;
        addons
            .extend(self.plain.iter().map(|(index, objects)| (*index, self.addon(*index, objects.clone()))));
        addons.sort_by_key(|(index, _)| *index);
        Ok(addons.into_iter().map(|(_, addon)| addon).collect())
    }

    async fn finish(
        &self,
        index: usize,
        chart: &Chart,
        (release, is_due): (Release, bool),
        mut renders: [Vec<Object>; 2],
        site: &RenderContext,
        reporter: &Reporter,
    ) -> Result<Addon> {
        let spec = &self.file.spec.addons[index];
        self.file.edit(index, &mut renders[0], reporter)?;
        self.file.edit(index, &mut renders[1], &Reporter::silent())?;
        let objects = site.keep_generated_values(&spec.name, &chart.namespace, renders).await?;
        let post = if spec.helm.as_ref().is_some_and(|helm| helm.early_post_hooks) {
            HookPhase::EarlyPost
        } else {
            HookPhase::Post
        };
        let (mut objects, on_delete) = chart::arrange(objects, is_due.then_some(&release), post);
        if !on_delete.is_empty() {
            let id = DeleteHooks::record_id(&spec.name, &chart.namespace);
            let earlier = if is_due { None } else { site.live(&id, "v1", "").await? };
            objects.push(Object::new(
                DeleteHooks::record(&id, on_delete, earlier.as_ref()),
                self.file.locate(&format!("/spec/addons/{index}/helm")),
            ));
        }
        if objects.is_empty() {
            return Err(
                Error::input("the chart renders no objects").hint("to remove it, set `enabled: false`")
            );
        }
        Ok(Addon { release: Some(release), ..self.addon(index, objects) })
    }

    fn addon(&self, index: usize, objects: Vec<Object>) -> Addon {
        let cluster_file::AddonSpec { name, namespace, needs, .. } = &self.file.spec.addons[index];
        Addon {
            name: name.clone(),
            namespace: namespace.as_deref().unwrap_or("default").into(),
            needs: needs.clone(),
            objects,
            ..Addon::default()
        }
    }
}

async fn render_twice(
    chart: &Chart,
    release: &Release,
    site: &RenderContext,
    apis: &BTreeSet<String>,
) -> Result<[Vec<Object>; 2]> {
    let rendering = Rendering {
        version: site.version.as_deref(),
        apis,
        access: site.access(),
        is_upgrade: release.is_upgrade,
    };
    let silent = Reporter::silent();
    futures::try_join!(
        chart.render(rendering, None, &silent),
        chart.render(rendering, Some(OTHER_TIME_ZONE), &silent)
    )
    .map(Into::into)
}

async fn read_one(
    file: &ClusterFile,
    index: usize,
    reader: Loader<'_>,
    variables: Variables<'_>,
) -> Result<Read> {
    let addon = &file.spec.addons[index];
    let variables = addon.substitute.then_some(variables);
    if let Some(helm) = &addon.helm {
        return Ok(Read::Chart(
            Chart::prepare(reader, addon, helm, variables).await.map_err(placed(file, index, "helm"))?.into(),
        ));
    }
    let manifests = addon.manifests.iter().enumerate().map(|(position, Short(manifest))| async move {
        reader.path(Path::new(&manifest.place), manifest.sha256.as_deref(), false).await.map_err(placed(
            file,
            index,
            &format!("manifests/{position}"),
        ))
    });
    let mut sources: Vec<_> = try_join_all(manifests).await?.into_iter().flatten().collect();
    sources
        .extend(addon.config_map.iter().filter_map(|name| reader.config_maps?.get(name)).flatten().cloned());
    if let Some(place) = &addon.kustomize {
        sources.push(reader.kustomize(Path::new(place)).await.map_err(placed(file, index, "kustomize"))?);
    }
    let read =
        |name: &str, bytes: &[u8], reporter: &Reporter| manifest::read(name, bytes, variables, reporter);
    let inline = |(position, body): (usize, &Map<String, Value>)| {
        Object::new(body.clone().into(), file.locate(&format!("/spec/addons/{index}/inline/{position}")))
    };
    let mut objects: Vec<Object> = addon.inline.iter().enumerate().map(inline).collect();
    if objects.is_empty() || !sources.is_empty() {
        objects.extend(decode_with(read, sources, reader.reporter).map_err(placed(
            file,
            index,
            "manifests",
        ))?);
    }
    file.edit(index, &mut objects, reader.reporter)?;
    Ok(Read::Plain(objects))
}

/// Puts an error at a field of an addon, unless it has a place already.
fn placed(file: &ClusterFile, index: usize, field: &str) -> impl FnOnce(Error) -> Error + use<> {
    let location = file.locate(&format!("/spec/addons/{index}/{field}"));
    move |error| if error.location.is_some() { error } else { error.at(&location) }
}
