//! Reads from a CRD whether its resources can be expected to get a status, and where in it to look for readiness.

use serde_json::Value;

use crate::Json;

/// A printer column with one of these names shows whether the whole resource works.
const HEADLINE_COLUMNS: [&str; 6] = ["ready", "status", "phase", "state", "health", "healthy"];
/// A printer column whose name ends with one of these words shows something that a controller always reports.
const REPORT_COLUMNS: [&str; 5] = ["status", "phase", "available", "synced", "applied"];
/// The usual names of the field that holds a resource's phase.
const PHASE_FIELDS: [&str; 4] = ["phase", "state", "status", "health"];
/// An enum with one of these values is a life cycle that a controller takes each resource through.
const GOALS: [&str; 6] = ["ready", "running", "available", "healthy", "succeeded", "completed"];

/// What a CRD tells about the status of its resources.
#[derive(Debug, Clone)]
pub struct StatusContract {
    pub(super) promise: Promise,
    /// The type of the condition that `kubectl get` shows as the resource's readiness.
    pub(super) ready_condition: Option<String>,
    /// The fields that sum up the resource, going by the printer columns and the schema.
    pub(super) headlines: Vec<HeadlineField>,
}

/// How firmly a CRD promises a status. It decides the verdict on a resource that has none yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Promise {
    /// The schema rules a status out, so the resources are plain data.
    Nothing,
    /// A status is declared or allowed, with no field for readiness in particular.
    Allowed,
    /// The status has a place for conditions or a phase, but a controller may never fill it.
    Declared,
    /// The CRD shows or describes the readiness of its resources, so a controller is meant to report it.
    Due,
}

/// A field of the status that sums up the resource, such as `phase`.
#[derive(Debug, Clone)]
pub(super) struct HeadlineField {
    /// The keys that lead to the field from the status, joined by dots.
    pub(super) path: String,
    /// Whether a printer column shows the field.
    pub(super) is_shown: bool,
    /// The values that the schema allows, or none if it has no enum.
    pub(super) values: Vec<String>,
    pub(super) description: String,
}

impl StatusContract {
    /// Returns the contract for one version of a CRD.
    pub fn of(crd: &Value, version: &str) -> Self {
        let Some(version) = crd["spec"]["versions"].items().iter().find(|entry| entry["name"] == version)
        else {
            return Self { promise: Promise::Allowed, ready_condition: None, headlines: Vec::new() };
        };
        let root = &version["schema"]["openAPIV3Schema"];
        let status = &root["properties"]["status"];
        let conditions = &status["properties"]["conditions"];
        let columns: Vec<_> =
            version["additionalPrinterColumns"].items().iter().filter_map(Column::of_status).collect();
        let ready_condition = columns.iter().find_map(Column::ready_condition).map(String::from);
        let headlines = headlines(&columns, status);

        let is_due = ready_condition.is_some()
            || columns.iter().any(Column::shows_readiness)
            || headlines.iter().any(HeadlineField::has_life_cycle)
            || names_ready(conditions);
        let keeps_unknown_fields = root["x-kubernetes-preserve-unknown-fields"] == true
            || crd["spec"]["preserveUnknownFields"] == true;
        let promise = if is_due {
            Promise::Due
        } else if conditions.is_object() || !headlines.is_empty() {
            Promise::Declared
        } else if status.is_object() || version["subresources"]["status"].is_object() || keeps_unknown_fields
        {
            Promise::Allowed
        } else {
            Promise::Nothing
        };
        Self { promise, ready_condition, headlines }
    }

    /// Returns the field at `path`, if it sums up the resource.
    pub(super) fn headline(&self, path: &str) -> Option<&HeadlineField> {
        self.headlines.iter().find(|field| field.path == path)
    }
}

impl HeadlineField {
    /// Returns the field's value in a status, which is null if it is absent.
    pub(super) fn value_in<'a>(&self, status: &'a Value) -> &'a Value {
        self.path.split('.').fold(status, |holder, key| &holder[key])
    }

    fn has_life_cycle(&self) -> bool {
        self.values.iter().any(|value| GOALS.iter().any(|goal| value.eq_ignore_ascii_case(goal)))
    }
}

/// A printer column that shows a part of the status.
struct Column<'a> {
    /// The name in lower case.
    name: String,
    /// The column's JSONPath, after `.status`.
    path: &'a str,
}

impl<'a> Column<'a> {
    fn of_status(column: &'a Value) -> Option<Self> {
        let path = column["jsonPath"].text().strip_prefix(".status")?;
        Some(Self { name: column["name"].text().to_lowercase(), path: path.trim_start_matches('.') })
    }

    fn is_headline(&self) -> bool {
        HEADLINE_COLUMNS.contains(&self.name.as_str())
    }

    fn shows_readiness(&self) -> bool {
        let last_word = self.name.rsplit([' ', '-', '_']).next().unwrap_or_default();
        self.is_headline() || REPORT_COLUMNS.contains(&last_word)
    }

    /// Returns the type in a path such as `conditions[?(@.type=="Ready")].status`, if either it or the column is
    /// called Ready.
    fn ready_condition(&self) -> Option<&'a str> {
        let filter = self.path.strip_prefix("conditions[?(@.type")?;
        let name = filter.split(['"', '\'']).nth(1)?;
        (self.name == "ready" || name == "Ready").then_some(name)
    }

    /// Returns the path if it only leads through mappings.
    fn plain_path(&self) -> Option<&'a str> {
        Some(self.path).filter(|path| !path.is_empty() && !path.contains(['[', '*', '\\']))
    }
}

/// Returns the fields that the headline columns show, and those with a phase's usual name in the `status` schema.
fn headlines(columns: &[Column<'_>], status: &Value) -> Vec<HeadlineField> {
    let shown: Vec<_> =
        columns.iter().filter(|column| column.is_headline()).filter_map(Column::plain_path).collect();
    let declared = PHASE_FIELDS
        .into_iter()
        .filter(|name| status["properties"][name]["type"] == "string" && !shown.contains(name));
    let describe = |path: &str| {
        let schema = path.split('.').fold(status, |schema, key| &schema["properties"][key]);
        HeadlineField {
            path: path.into(),
            is_shown: shown.contains(&path),
            values: schema["enum"].texts().filter(|value| !value.is_empty()).map(Into::into).collect(),
            description: schema["description"].text().into(),
        }
    };
    shown.iter().copied().chain(declared).map(describe).collect()
}

/// Returns true if the schema of a list of conditions names the type `Ready`, in an enum or quoted in its description.
fn names_ready(conditions: &Value) -> bool {
    conditions["items"]["properties"]["type"]["enum"].texts().any(|name| name == "Ready")
        || conditions["description"].text().split(['`', '"', '\'']).any(|quoted| quoted == "Ready")
}
