//! Renders the charts among a cluster file's addons.
//!
//! Each chart is rendered twice. Whatever differs between the two renders is generated, such as a password,
//! and keeps the value that it has in the cluster.

use std::collections::BTreeSet;

use futures::future::{join_all, try_join_all};
use settle_core::{
    Error, Object, Result,
    chart::{self, DeleteHooks, HookPhase, Release},
    event::Reporter,
    plan::Addon,
};

use super::entry::Entry;
use crate::helm::{Chart, NextRelease, RenderContext, RenderOptions};

/// How often the charts are rendered at most. One chart may render an object only if another's CRDs exist,
/// and a third may depend on that object in turn.
const MAX_PASSES: usize = 3;
/// The time zone of the second render. It makes timestamps differ from the first render's, so that they count
/// as generated.
const OTHER_TIME_ZONE: &str = "Etc/GMT-13";

/// The objects of a chart's first and second render.
type RenderPair = [Vec<Object>; 2];

/// Renders the charts, and returns an addon for each in the same order. They are told that `apis` are served,
/// and so are the CRDs that any of them defines.
pub(super) async fn charts(
    charts: &[(Entry<'_>, Chart)],
    mut apis: BTreeSet<String>,
    context: &RenderContext,
    reporter: &Reporter,
) -> Result<Vec<Addon>> {
    let releases = charts.iter().map(|(entry, chart)| async move {
        let next = context.next_release(&entry.spec().name, chart, reporter).await;
        next.map_err(|error| entry.error_at("helm", error))
    });
    let releases = try_join_all(releases).await?;

    // An error counts only in the last pass, since a chart may fail for want of a CRD that another then brings.
    let mut renders = Vec::new();
    for _ in 0..MAX_PASSES {
        let pass = charts
            .iter()
            .zip(&releases)
            .map(|((_, chart), next)| render_twice(chart, &next.release, context, &apis));
        renders = join_all(pass).await;
        let known_apis = apis.len();
        for [first, _] in renders.iter().flatten() {
            apis.extend(chart::capabilities_defined(first));
        }
        if apis.len() == known_apis {
            break;
        }
    }

    let mut addons = Vec::new();
    for (((entry, chart), next), pair) in charts.iter().zip(releases).zip(renders) {
        addons.push(async move {
            let addon = async { to_addon(*entry, chart, next, pair?, context, reporter).await };
            addon.await.map_err(|error| entry.error_at("helm", error))
        });
    }
    try_join_all(addons).await
}

async fn render_twice(
    chart: &Chart,
    release: &Release,
    context: &RenderContext,
    apis: &BTreeSet<String>,
) -> Result<RenderPair> {
    let options = RenderOptions {
        version: context.version.as_deref(),
        apis,
        access: context.access(),
        is_upgrade: release.is_upgrade,
    };
    let silent = Reporter::silent();
    let first = chart.render(options, None, &silent);
    let second = chart.render(options, Some(OTHER_TIME_ZONE), &silent);
    let (first, second) = futures::try_join!(first, second)?;
    Ok([first, second])
}

/// Turns a chart's renders into an addon. It applies the user's edits, keeps generated values, selects the
/// hooks that are due, and adds the Secret that stores any delete hooks.
async fn to_addon(
    entry: Entry<'_>,
    chart: &Chart,
    NextRelease { release, hooks_are_due }: NextRelease,
    [mut first, mut second]: RenderPair,
    context: &RenderContext,
    reporter: &Reporter,
) -> Result<Addon> {
    let spec = entry.spec();
    entry.edit(&mut first, reporter)?;
    entry.edit(&mut second, &Reporter::silent())?;
    let objects = context.keep_generated_values(&spec.name, &chart.namespace, [first, second]).await?;

    let has_early_post_hooks = spec.helm.as_ref().is_some_and(|helm| helm.early_post_hooks);
    let post_phase = if has_early_post_hooks { HookPhase::EarlyPost } else { HookPhase::Post };
    let (mut objects, delete_hooks) = chart::arrange(objects, hooks_are_due.then_some(&release), post_phase);
    if !delete_hooks.is_empty() {
        let id = DeleteHooks::record_id(&spec.name, &chart.namespace);
        let earlier = if hooks_are_due { None } else { context.live(&id, "v1", "").await? };
        let record = DeleteHooks::record(&id, delete_hooks, earlier.as_ref());
        objects.push(Object::new(record, entry.locate("helm")));
    }
    if objects.is_empty() {
        return Err(Error::input("the chart renders no objects").hint("to remove it, set `enabled: false`"));
    }
    Ok(Addon { release: Some(release), ..entry.addon(objects) })
}
