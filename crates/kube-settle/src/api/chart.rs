//! A chart that is named with `--chart`, and not by a cluster file.

use settle_core::{Bundle, Error, Result, chart::ReleaseId, event::Reporter, inventory::Set};
use settle_engine::Deadline;
use settle_kube::Client;
use settle_sources::{ChartSpec, Loader, Purpose, RenderContext, Shared, StandaloneChart};

use super::manifests::Manifests;
use crate::request::{Apply, ChartRequest};

/// A request's chart, fetched and ready to render.
pub(super) struct NamedChart<'a> {
    chart: StandaloneChart,
    /// The set that its objects are recorded in.
    pub(super) set: Set,
    /// The cluster that it is rendered for, if there is one.
    client: Option<&'a Client>,
    purpose: Purpose,
    deadline: Deadline,
}

impl<'a> NamedChart<'a> {
    pub(super) async fn read(
        request: &Apply,
        chart: &ChartRequest,
        client: Option<&'a Client>,
        deadline: Deadline,
        reporter: &Reporter,
    ) -> Result<Self> {
        let manifests = Manifests::from(request);
        let name = request
            .name
            .clone()
            .ok_or_else(|| Error::input("--chart needs --name, which names the release"))?;
        let release = ReleaseId { namespace: manifests.default_namespace(client)?, name: name.clone() };
        let set = Set::of_release(&release);
        let spec =
            ChartSpec { addon: name, release, helm: chart.helm.clone(), settings: chart.settings.clone() };
        let shared = Shared::new(manifests.tools.clone());
        let read = StandaloneChart::read(spec, Loader::here(&shared, reporter));
        let chart = deadline.bound("reading the chart", read).await?;
        Ok(Self { chart, set, client, purpose: Purpose::to_apply(request.adopt), deadline })
    }

    pub(super) async fn render(&self, reporter: &Reporter) -> Result<Bundle> {
        let Self { chart, set, deadline, .. } = self;
        let context = match self.client {
            Some(client) => {
                deadline.bound_requests(client, RenderContext::of(client, set, self.purpose)).await?
            }
            None => RenderContext::default(),
        };
        let addon = deadline.bound("rendering the chart", Box::pin(chart.render(&context, reporter))).await?;
        Ok(Bundle {
            namespaces: vec![addon.namespace.clone()],
            rendered_for: context.into_inventory(),
            ..addon.into()
        })
    }
}
