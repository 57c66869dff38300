//! Loads the addons of a cluster file in two stages.
//!
//! Reading needs no cluster, so bad input is found before one is created. Rendering comes later, because a
//! chart depends on the cluster that it is for.

mod entry;
mod fetch;
mod locate;
mod read;

use futures::future::join_all;
use settle_core::{
    Error, Object, Result,
    cluster_file::{AddonSpec, ClusterFile},
    event::Reporter,
    plan::Addon,
    text::did_you_mean,
    yaml::Variables,
};

pub use self::fetch::fetch_all;
use self::{entry::Entry, locate::Located, read::Contents};
use crate::{
    helm::{self, Chart, RenderContext},
    loader::Loader,
    manifest_file::Decoded,
    remotes::Checkout,
};

/// The addons of a cluster file, read but not yet rendered.
pub struct Addons<'a> {
    /// The addons that are not charts, whose objects are already final.
    plain: Vec<(Entry<'a>, Decoded)>,
    charts: Vec<(Entry<'a>, Chart<'a>)>,
    /// The fetched folders, which must stay until the charts in them have been rendered.
    checkouts: Vec<Checkout>,
}

impl<'a> Addons<'a> {
    /// Reads the enabled addons, all at the same time. If `only` names any, the others are left out. So is
    /// the credentials addon, which has no source.
    pub async fn read(
        file: &'a ClusterFile,
        only: &[String],
        loader: Loader<'_>,
        variables: Variables<'_>,
    ) -> Result<Self> {
        let names = || file.spec.addons.iter().map(|addon| addon.name.as_str());
        if let Some(name) = only.iter().find(|name| !names().any(|other| other == *name)) {
            return Err(
                Error::input(format!("there is no addon `{name}`")).maybe_hint(did_you_mean(name, names()))
            );
        }
        let is_wanted = |addon: &AddonSpec| {
            addon.enabled && addon.credentials.is_none() && (only.is_empty() || only.contains(&addon.name))
        };
        let entries: Vec<Entry<'a>> = Entry::all(file).filter(|entry| is_wanted(entry.spec())).collect();

        // Every read is awaited, so that the error shown is the first in the file and not the quickest.
        let read = async |entry: Entry<'a>| -> Result<_> {
            let located = Located::new(entry, loader).await?;
            Ok((read::addon(&located, loader, variables).await?, located.checkout))
        };
        let results = join_all(entries.iter().copied().map(read).collect::<Vec<_>>()).await;
        let mut addons = Self { plain: Vec::new(), charts: Vec::new(), checkouts: Vec::new() };
        for (entry, result) in entries.into_iter().zip(results) {
            let (contents, checkout) = result?;
            addons.checkouts.extend(checkout);
            match contents {
                Contents::Objects(decoded) => addons.plain.push((entry, decoded)),
                Contents::Chart(chart) => {
                    if let Some((other, _)) =
                        addons.charts.iter().find(|(_, other)| other.release() == chart.release())
                    {
                        let message =
                            format!("the addon {} already is the {}", other.spec().name, chart.release());
                        return Err(Error::input(message)
                            .at(&entry.locate("helm"))
                            .hint("give one of them another `release`"));
                    }
                    addons.charts.push((entry, *chart));
                }
            }
        }
        Ok(addons)
    }

    /// Returns the text of every object and the digest of every chart, from which the caller makes a digest
    /// of all the input.
    pub fn contents(&self) -> impl Iterator<Item = String> {
        let plain =
            self.plain.iter().flat_map(|(_, decoded)| &decoded.objects).map(|object| object.body.to_string());
        plain.chain(self.charts.iter().map(|(_, chart)| chart.digest.clone()))
    }

    pub fn has_charts(&self) -> bool {
        !self.charts.is_empty()
    }

    /// Renders the charts for a cluster, and returns every addon in the order of the file.
    pub async fn render(&self, context: &RenderContext, reporter: &Reporter) -> Result<Vec<Addon>> {
        let charts: Vec<&Chart<'_>> = self.charts.iter().map(|(_, chart)| chart).collect();
        let others: Vec<&Object> = self.plain.iter().flat_map(|(_, decoded)| &decoded.objects).collect();
        let rendered = helm::render_all(&charts, &others, context, reporter).await?;

        let mut addons: Vec<(usize, Addon)> = Vec::new();
        for ((entry, _), addon) in self.charts.iter().zip(rendered) {
            addons.push((entry.index, Addon { needs: entry.spec().needs.clone(), ..addon }));
        }
        for (entry, Decoded { objects, empty_files, decrypted }) in &self.plain {
            addons.push((
                entry.index,
                Addon {
                    empty_files: empty_files.clone(),
                    decrypted: decrypted.clone(),
                    ..entry.addon(objects.clone())
                },
            ));
        }
        addons.sort_by_key(|(index, _)| *index);
        Ok(addons.into_iter().map(|(_, addon)| addon).collect())
    }
}
