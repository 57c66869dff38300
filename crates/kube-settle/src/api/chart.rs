//! A chart that is named with `--chart`, and not by a cluster file.

use settle_core::{Bundle, Error, Result, chart::ReleaseId, event::Reporter, inventory::Set};
use settle_engine::Deadline;
use settle_kube::Client;
use settle_sources::{ChartSpec, Loader, Purpose, RenderContext};

use super::manifests::Manifests;
use crate::request::{Apply, ChartRequest};

/// Fetches and renders the request's chart, for the cluster that `client` reaches if there is one. Returns it with the set
/// that its objects are recorded in.
pub(super) async fn render(
    request: &Apply,
    chart: &ChartRequest,
    client: Option<&Client>,
    deadline: Deadline,
    reporter: &Reporter,
) -> Result<(Bundle, Set)> {
    let manifests = Manifests::from(request);
    let name =
        request.name.clone().ok_or_else(|| Error::input("--chart needs --name, which names the release"))?;
    let release = ReleaseId { namespace: manifests.default_namespace(client)?, name: name.clone() };
    release.check_name()?;
    let set = Set::of_release(&release);
    let context = match client {
        Some(client) => {
            deadline
                .bound_requests(client, RenderContext::of(client, &set, Purpose::to_apply(request.adopt)))
                .await?
        }
        None => RenderContext::default(),
    };

    let namespaces = vec![release.namespace.clone()];
    let spec = ChartSpec { addon: name, release, helm: chart.helm.clone(), settings: chart.settings.clone() };
    let loader = Loader::here(manifests.tools.as_ref(), reporter);
    let render = Box::pin(settle_sources::render_chart(spec, loader, &context));
    let addon = deadline.bound("rendering the chart", render).await?;
    Ok((Bundle { namespaces, rendered_for: context.into_inventory(), ..addon.into() }, set))
}
