//! Edges for a chart's hooks: its CRDs, the pre hooks one by one, the rest of it, and the post hooks one by one.

use std::collections::BTreeSet;

use super::{Draft, Exemptions, Gate, ObjectIndex, Reason, StepId};
use crate::{Object, chart::HookPhase, kinds};

pub(super) fn add_edges(input: &ObjectIndex<'_>, exemptions: &Exemptions, draft: &mut Draft) {
    let addons: BTreeSet<&str> =
        input.objects.iter().filter(|object| object.hook.is_some()).map(|object| &*object.addon).collect();
    for addon in addons {
        let own = || input.all().filter(|(_, object)| *object.addon == *addon);
        let hooks = |phase: HookPhase| {
            let mut hooks: Vec<_> = own()
                .filter_map(|(step, object)| {
                    Some((
                        object.hook.as_ref().filter(|hook| hook.phase == phase)?.weight,
                        &object.id.name,
                        step,
                    ))
                })
                .collect();
            hooks.sort();
            hooks.into_iter().map(|(_, _, step)| step).collect::<Vec<StepId>>()
        };
        let (definitions, ordinary): (Vec<_>, Vec<_>) =
            own().filter(|(_, object)| object.hook.is_none()).partition(|(_, object)| {
                object.id.kind.pair() == kinds::CRD && object.location.file.contains("/crds/")
            });

        let pre = hooks(HookPhase::Pre);
        chain(input, &pre, draft);
        pre.iter().for_each(|step| {
            draft.wait(*step, definitions.iter().map(|(step, _)| *step), Gate::Ready, Reason::Hook)
        });
        let mut before = Vec::new();
        if !pre.is_empty() {
            let done = draft.milestone(format!("the first hooks of addon {addon}"));
            pre.iter()
                .for_each(|step| draft.wait(done, [*step], done_at(&input.objects[*step]), Reason::Member));
            ordinary.iter().for_each(|(step, _)| draft.wait(*step, [done], Gate::Ready, Reason::Hook));
            before.push(done);
        }

        for phase in [HookPhase::Post, HookPhase::EarlyPost] {
            // A hook that gives a webhook its CA cannot wait for what that webhook holds back.
            let served = |step: &StepId| {
                exemptions
                    .backends
                    .iter()
                    .find(|(_, backend)| backend.exempt.contains(step))
                    .map(|(configuration, _)| *configuration)
            };
            let (helpers, post): (Vec<StepId>, Vec<StepId>) =
                hooks(phase).into_iter().partition(|step| served(step).is_some());
            chain(input, &helpers, draft);
            chain(input, &post, draft);
            for step in helpers.iter().filter(|step| done_at(&input.objects[**step]) == Gate::Ready) {
                draft.wait(*step, served(step), Gate::Applied, Reason::Hook);
                draft.wait(*step, before.iter().copied(), Gate::Ready, Reason::Hook);
            }
            if !post.is_empty() {
                let rest = draft.milestone(format!("the rest of addon {addon}"));
                draft.wait(rest, before.iter().copied(), Gate::Ready, Reason::Member);
                for (step, object) in definitions.iter().chain(&ordinary) {
                    let may_need_hook = matches!(
                        object.id.kind.pair(),
                        kinds::SERVICE | kinds::API_SERVICE | (kinds::ADMISSION, _)
                    );
                    draft.wait(
                        rest,
                        [*step],
                        if may_need_hook || phase == HookPhase::EarlyPost {
                            Gate::Applied
                        } else {
                            Gate::Ready
                        },
                        Reason::Member,
                    );
                }
                post.iter().for_each(|step| draft.wait(*step, [rest], Gate::Ready, Reason::Hook));
            }
        }
    }
}

fn chain(input: &ObjectIndex<'_>, hooks: &[StepId], draft: &mut Draft) {
    for (position, step) in hooks.iter().enumerate() {
        hooks[..position].iter().for_each(|earlier| {
            draft.wait(*step, [*earlier], done_at(&input.objects[*earlier]), Reason::Hook)
        });
    }
}

/// As in Helm, only what runs to an end is waited for.
fn done_at(hook: &Object) -> Gate {
    if matches!(hook.id.kind.pair(), kinds::JOB | kinds::POD) { Gate::Ready } else { Gate::Applied }
}
