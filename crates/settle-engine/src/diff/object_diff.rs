//! The result of a diff.

use serde_json::Value;
use settle_core::{
    Object, ObjectId, change,
    chart::{RecordUpdate, Release},
    event::Action,
    mask::Mask,
    plan::{Plan, StepId},
    rehearsal,
    saved_plan::ReviewedChange,
};
use settle_kube::write::Outcome;

use super::{basis, text};

/// A Secret's value that is shorter than this is not looked for in other objects. It is likely to be a word such as `true`
/// or `admin`, and masking that everywhere would only give it away.
const MIN_MASKED_COPY_LENGTH: usize = 6;

/// A plan, and what applying it would do to each object.
pub struct Diff {
    pub plan: Plan,
    /// The plan's objects in their order, and then the members that have left the input.
    pub objects: Vec<ObjectDiff>,
}

/// What would happen to one object.
pub struct ObjectDiff {
    pub id: ObjectId,
    /// This is `None` for what is not in the input: a member that has left it, a delete hook, or a release's record.
    pub step: Option<StepId>,
    pub kind: DiffKind,
    pub reason: String,
    /// A unified diff of the object's YAML, without the values of Secrets.
    pub text: String,
    /// See [`ReviewedChange::basis`].
    pub(super) basis: String,
}

/// The kind of change that an object would undergo.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DiffKind {
    Create,
    Update,
    /// It would be deleted and created again.
    Recreate,
    /// Only config that its pods read has changed, so they would be restarted.
    Restart,
    Prune,
    /// It has left the input, but a filter would keep it from being pruned.
    Keep,
    Unchanged,
}

impl DiffKind {
    /// Returns the word that output uses for this kind of change.
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Recreate => "recreate",
            Self::Restart => "restart",
            Self::Prune => "prune",
            Self::Keep => "keep",
            Self::Unchanged => "unchanged",
        }
    }
}

impl Diff {
    /// Returns the diff against a cluster that does not exist yet, in which everything would be created.
    pub fn of_new_cluster(plan: Plan, is_rehearsal: bool) -> Self {
        let describe = |(step, object): (StepId, &Object)| match rehearsal::omission(object) {
            Some(reason) if is_rehearsal => ObjectDiff::of_omission(&plan, step, reason),
            _ => ObjectDiff::of_write(&plan, step, &creation(object.body.clone())),
        };
        let mut objects: Vec<ObjectDiff> = plan.objects_in_order().map(describe).collect();
        ObjectDiff::mask_copies(&mut objects, plan.objects.iter().map(|object| &object.body));
        Self { plan, objects }
    }

    /// Returns true if anything would be written or deleted.
    pub fn has_changes(&self) -> bool {
        self.objects.iter().any(|diff| !matches!(diff.kind, DiffKind::Keep | DiffKind::Unchanged))
    }

    /// Returns what a later run must still find, if it is to do exactly this.
    pub fn reviewed_changes(&self) -> Vec<ReviewedChange> {
        let changes = self.objects.iter().filter(|diff| diff.kind != DiffKind::Unchanged);
        changes
            .map(|ObjectDiff { id, kind, basis, .. }| ReviewedChange {
                id: id.clone(),
                action: kind.name().into(),
                basis: basis.clone(),
            })
            .collect()
    }
}

impl ObjectDiff {
    /// Describes the outcome of a dry run for the object at `step`.
    pub(super) fn of_write(plan: &Plan, step: StepId, outcome: &Outcome) -> Self {
        let object = &plan.objects[step];
        let before = outcome.before.as_ref();
        let (kind, text) = match outcome.action {
            Action::Unchanged => (DiffKind::Unchanged, String::new()),
            // The manifest is shown and not the server's answer, whose defaults would bury it.
            Action::Created => (DiffKind::Create, text::unified(None, &object.body)),
            _ if outcome.recreates => {
                (DiffKind::Recreate, text::unified(before, &change::overlay(before, &outcome.after)))
            }
            _ => (DiffKind::Update, text::unified(before, &outcome.after)),
        };
        let mut diff = Self { step: Some(step), ..Self::unplanned(&object.id, kind, &outcome.reason, text) };
        if kind != DiffKind::Unchanged {
            diff.basis = basis::of_write(outcome);
        }
        if let Some(hook) = object.hook.as_ref().filter(|_| kind != DiffKind::Unchanged) {
            diff.reason = format!("a {} hook", hook.event);
        }
        if kind == DiffKind::Update && diff.text.is_empty() {
            if let Some(cause) = &outcome.restart_cause {
                diff.kind = DiffKind::Restart;
                diff.reason.clone_from(cause);
            } else if diff.reason.is_empty() {
                diff.reason = "only Settle's own records change".into();
            }
        }
        diff
    }

    /// Describes an object that a rehearsal would leave out.
    pub(super) fn of_omission(plan: &Plan, step: StepId, reason: &str) -> Self {
        let id = &plan.objects[step].id;
        Self { step: Some(step), ..Self::unplanned(id, DiffKind::Unchanged, reason, String::new()) }
    }

    /// Describes a change to something that is not in a plan.
    pub(super) fn unplanned(id: &ObjectId, kind: DiffKind, reason: &str, text: String) -> Self {
        Self { id: id.clone(), step: None, kind, reason: reason.into(), text, basis: String::new() }
    }

    /// Hides the values of the Secrets among `objects` wherever a diff repeats them, as in a container's arguments.
    pub(super) fn mask_copies<'a>(diffs: &mut [Self], objects: impl IntoIterator<Item = &'a Value>) {
        let mask = Mask::of_secrets(objects).without_shorter_than(MIN_MASKED_COPY_LENGTH);
        for diff in diffs.iter_mut().filter(|diff| !diff.text.is_empty()) {
            diff.text = mask.text(&diff.text);
        }
    }

    /// Describes a hook that the removal of its chart would run.
    pub(super) fn of_delete_hook(object: &Object) -> Self {
        let reason: String = object.hook.iter().map(|hook| format!("a {} hook", hook.event)).collect();
        Self::unplanned(&object.id, DiffKind::Create, &reason, text::unified(None, &object.body))
    }

    /// Describes the write of Helm's record of a release, if there would be one.
    pub(super) fn of_record(release: &Release) -> Option<Self> {
        let (RecordUpdate::Deploy(record) | RecordUpdate::Adopt(record)) = &release.update else {
            return None;
        };
        let kind = if record.is_stored() { DiffKind::Update } else { DiffKind::Create };
        let reason = format!("Helm's record of revision {} of {}", record.revision(), release.id.name);
        Some(Self::unplanned(&record.secret_id(), kind, &reason, String::new()))
    }
}

/// Returns the outcome of creating an object, for when the server cannot be asked.
pub(super) fn creation(body: Value) -> Outcome {
    Outcome {
        action: Action::Created,
        reason: String::new(),
        restart_cause: None,
        before: None,
        after: body,
        recreates: false,
        warnings: Vec::new(),
    }
}
