//! Renders the [probes](probe) of a chart, and of the chart and the values of an earlier revision.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use settle_core::{
    Object, Result,
    chart::{
        Record, Rendering,
        generated::{Pair, probe},
    },
};

use super::{
    chart::Chart,
    command::Call,
    files::{ChartFiles, within_own_chart},
    proxy::Proxy,
    values::Values,
};

/// A chart's files and values, with the calls that generate values replaced.
pub(super) struct Probe {
    files: ChartFiles,
    values: Values,
    /// Whether there was any such call.
    is_rewritten: bool,
}

impl Probe {
    /// Returns `None` if the chart calls no function that generates a value.
    pub(super) fn of(chart: &Chart<'_>) -> Result<Option<Self>> {
        Ok(Some(Self::new(chart.files()?.clone(), chart.values.clone())).filter(|probe| probe.is_rewritten))
    }

    /// Returns the probe of an earlier revision. A record has no subcharts, so they come from the present chart, and with
    /// them the `Chart.yaml` that names them.
    pub(super) fn of_earlier(record: &Record, chart: &Chart<'_>) -> Result<Self> {
        let mut files = chart.files()?.clone();
        files.0.retain(|name, _| name.starts_with("charts/") || name == "Chart.yaml");
        for (name, data) in record.files("templates").into_iter().chain(record.files("files")) {
            files.0.insert(name.into(), BASE64_STANDARD.decode(data).unwrap_or_default());
        }
        files.0.remove(".helmignore");
        let mut defaults = record.chart()["values"].clone();
        rewrite_strings(&mut defaults);
        let mut probe = Self::new(files, Values { layers: vec![record.values()], ..Values::default() });
        probe.files.0.insert("values.yaml".into(), defaults.to_string().into());
        Ok(probe)
    }

    /// Values are rewritten too, because a chart may pass them to `tpl`.
    fn new(mut files: ChartFiles, mut values: Values) -> Self {
        files.0.retain(|name, _| within_own_chart(name) != "values.schema.json");
        let mut is_rewritten = false;
        for (name, contents) in &mut files.0 {
            let name = within_own_chart(name);
            if name.starts_with("templates/") || name == "values.yaml" {
                let text = String::from_utf8_lossy(contents);
                let rewritten = probe::rewrite(&text);
                is_rewritten |= rewritten != text;
                *contents = rewritten.into();
            }
        }
        for value in
            values.layers.iter_mut().chain(values.settings.iter_mut().map(|setting| &mut setting.value))
        {
            is_rewritten |= rewrite_strings(value);
        }
        Self { files, values, is_rewritten }
    }

    /// Renders the probe with each seed. Returns `None` if that fails, as it does if the chart needs a real certificate.
    pub(super) async fn render(
        &self,
        chart: &Chart<'_>,
        proxy: &Proxy,
        rendering: &Rendering,
    ) -> Option<Pair> {
        let render = async |helpers: String| -> Result<Vec<Object>> {
            let mut files = self.files.clone();
            files.0.insert(probe::HELPERS_FILE.into(), helpers.into());
            let chart_folder = files.write()?;
            let values = self.values.arguments()?;
            let call =
                Call { path: chart_folder.path(), value_arguments: &values.arguments, ..Call::of(chart) };
            let mut objects = call.dry_run(proxy, rendering).await?.documents()?.objects;
            chart.edit_some(&mut objects)?;
            Ok(objects)
        };
        let [first, second] = probe::helpers();
        let (first, control, second) =
            futures::try_join!(render(first.clone()), render(first), render(second)).ok()?;
        Some(probe::without_noise([first, second], &control))
    }
}

/// Rewrites every string within `value`. Returns true if any has changed.
fn rewrite_strings(value: &mut Value) -> bool {
    match value {
        Value::String(text) => {
            let rewritten = probe::rewrite(text);
            std::mem::replace(text, rewritten) != *text
        }
        Value::Array(items) => {
            items.iter_mut().fold(false, |has_changed, item| rewrite_strings(item) | has_changed)
        }
        Value::Object(fields) => {
            fields.values_mut().fold(false, |has_changed, field| rewrite_strings(field) | has_changed)
        }
        _ => false,
    }
}
