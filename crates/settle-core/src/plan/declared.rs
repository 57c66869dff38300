//! Adds the edges that the user declares: `needs`, `depends-on` annotations and sync waves.

use std::collections::{BTreeMap, HashMap};

use super::{
    addon::Addon,
    draft::Draft,
    edge::{Gate, Reason, StepId},
    index::ObjectIndex,
};
use crate::{Error, Json, Object, ObjectId, Result, event::Reporter};

const DEPENDS_ON: &str = "config.kubernetes.io/depends-on";
const SYNC_WAVE: &str = "argocd.argoproj.io/sync-wave";

pub(super) fn add_edges(
    input: &ObjectIndex<'_>,
    addons: &[Addon],
    draft: &mut Draft,
    reporter: &Reporter,
) -> Result<()> {
    depends_on(input, draft, reporter)?;
    sync_waves(input, draft)?;
    needs(input, addons, draft);
    Ok(())
}

/// Makes each object wait until those in its `depends-on` annotation are ready.
fn depends_on(input: &ObjectIndex<'_>, draft: &mut Draft, reporter: &Reporter) -> Result<()> {
    for (step, object) in input.all() {
        let references = object.body.annotation(DEPENDS_ON).unwrap_or_default().split(',');
        for reference in references.map(str::trim).filter(|reference| !reference.is_empty()) {
            let id = match reference.split('/').collect::<Vec<_>>()[..] {
                [group, kind, name] => ObjectId::new(group, kind, "", name),
                [group, "namespaces", namespace, kind, name] => ObjectId::new(group, kind, namespace, name),
                _ => {
                    return Err(Error::input(format!(
                        "{}: cannot read `{reference}` in {DEPENDS_ON}",
                        object.id
                    ))
                    .at(&object.location)
                    .hint("write GROUP/KIND/NAME or GROUP/namespaces/NAMESPACE/KIND/NAME"));
                }
            };
            match input.by_id.get(&id) {
                Some(&before) => draft.wait(step, [before], Gate::Ready, Reason::DependsOn),
                None => reporter.warn(format!(
                    "{}: {} depends on {id}, which is not in the input and is not waited for",
                    object.location, object.id
                )),
            }
        }
    }
    Ok(())
}

/// Makes each of Argo CD's sync waves wait until the one before it in the same addon is ready.
fn sync_waves(input: &ObjectIndex<'_>, draft: &mut Draft) -> Result<()> {
    let declared: Vec<Option<i32>> = input.objects.iter().map(declared_wave).collect::<Result<_>>()?;
    if declared.iter().all(Option::is_none) {
        return Ok(());
    }
    // No annotation means wave 0, unless something in an earlier wave needs the object.
    let mut waves: Vec<i32> = declared.iter().map(|wave| wave.unwrap_or(0)).collect();
    let is_late = |waves: &[i32], before: StepId, after: StepId| {
        declared[before].is_none()
            && waves[before] > waves[after]
            && input.objects[before].addon == input.objects[after].addon
    };
    let mut moved = true;
    while moved {
        moved = false;
        for edge in &draft.edges {
            if is_late(&waves, edge.before, edge.after) {
                waves[edge.before] = waves[edge.after];
                moved = true;
            }
        }
    }

    let mut groups: BTreeMap<(&str, i32), Vec<StepId>> = BTreeMap::new();
    for (step, object) in input.all() {
        groups.entry((&object.addon, waves[step])).or_default().push(step);
    }
    for (((addon, wave), members), ((next_addon, _), next)) in groups.iter().zip(groups.iter().skip(1)) {
        if addon == next_addon {
            let of_addon = if addon.is_empty() { String::new() } else { format!(" of addon {addon}") };
            let milestone =
                add_milestone(input, draft, format!("wave {wave}{of_addon}"), members.iter().copied());
            for &step in next {
                draft.wait(step, [milestone], Gate::Ready, Reason::SyncWave);
            }
        }
    }
    Ok(())
}

fn declared_wave(object: &Object) -> Result<Option<i32>> {
    let parse = |wave: &str| {
        let message = || format!("{}: {SYNC_WAVE} is `{wave}`, not a whole number", object.id);
        wave.trim().parse().map_err(|_| Error::input(message()).at(&object.location))
    };
    object.body.annotation(SYNC_WAVE).map(parse).transpose()
}

/// Makes every object of an addon wait until the addons that it needs are ready.
fn needs(input: &ObjectIndex<'_>, addons: &[Addon], draft: &mut Draft) {
    let members = |addon: &str| -> Vec<StepId> {
        input.all().filter(|(_, object)| *object.addon == *addon).map(|(step, _)| step).collect()
    };
    let mut milestones: HashMap<&str, StepId> = HashMap::new();
    for addon in addons {
        for need in &addon.needs {
            let milestone = *milestones
                .entry(need)
                .or_insert_with(|| add_milestone(input, draft, format!("addon {need}"), members(need)));
            for step in members(&addon.name) {
                draft.wait(step, [milestone], Gate::Ready, Reason::Needs);
            }
        }
    }
}

/// Adds a milestone that is passed once all its `members` are ready, except that Services only have to be applied.
fn add_milestone(
    input: &ObjectIndex<'_>,
    draft: &mut Draft,
    label: String,
    members: impl IntoIterator<Item = StepId>,
) -> StepId {
    let milestone = draft.milestone(label);
    for member in members {
        // A load balancer's address may come from the very addon that is waiting.
        let is_service = input.objects[member].id.kind.pair() == ("", "Service");
        draft.wait(milestone, [member], if is_service { Gate::Applied } else { Gate::Ready }, Reason::Member);
    }
    milestone
}
