//! Adds the edges around a chart's hooks. The order is: its CRDs, the pre hooks one by one, the rest of the
//! chart, and the post hooks one by one.

use std::collections::BTreeSet;

use super::{
    backend::Exemptions,
    draft::Draft,
    edge::{Gate, Reason, StepId},
    index::ObjectIndex,
};
use crate::{hook::HookPhase, kinds};

pub(super) fn add_edges(input: &ObjectIndex<'_>, exemptions: &Exemptions, draft: &mut Draft) {
    let addons: BTreeSet<&str> =
        input.objects.iter().filter(|object| object.hook.is_some()).map(|object| &*object.addon).collect();
    for addon in addons {
        let chart = Chart::new(input, addon);
        let pre_hooks_done = chart.add_pre_hooks(draft);
        for phase in [HookPhase::Post, HookPhase::EarlyPost] {
            chart.add_post_hooks(phase, pre_hooks_done, exemptions, draft);
        }
    }
}

/// The steps of one addon that has hooks.
struct Chart<'a> {
    input: &'a ObjectIndex<'a>,
    addon: &'a str,
    /// The CRDs in the chart's `crds/` folder, which Helm installs before any hook.
    crds: Vec<StepId>,
    /// The other objects that are not hooks.
    ordinary: Vec<StepId>,
}

impl<'a> Chart<'a> {
    fn new(input: &'a ObjectIndex<'a>, addon: &'a str) -> Self {
        let mut chart = Self { input, addon, crds: Vec::new(), ordinary: Vec::new() };
        for (step, object) in
            input.all().filter(|(_, object)| *object.addon == *addon && object.hook.is_none())
        {
            if object.id.kind.pair() == kinds::CRD && object.location.file.contains("/crds/") {
                chart.crds.push(step);
            } else {
                chart.ordinary.push(step);
            }
        }
        chart
    }

    /// Returns the hooks of a phase in the order in which Helm runs them: by weight, and then by name.
    fn hooks(&self, phase: HookPhase) -> Vec<StepId> {
        let mut hooks = Vec::new();
        for (step, object) in self.input.all().filter(|(_, object)| *object.addon == *self.addon) {
            if let Some(hook) = &object.hook
                && hook.phase == phase
            {
                hooks.push((hook.weight, &object.id.name, step));
            }
        }
        hooks.sort();
        hooks.into_iter().map(|(_, _, step)| step).collect()
    }

    /// Puts the pre hooks after the CRDs and before the ordinary objects. Returns the milestone at which they
    /// are all done, if there are any.
    fn add_pre_hooks(&self, draft: &mut Draft) -> Option<StepId> {
        let hooks = self.hooks(HookPhase::Pre);
        if hooks.is_empty() {
            return None;
        }
        self.run_one_by_one(&hooks, draft);
        for &hook in &hooks {
            draft.wait(hook, self.crds.iter().copied(), Gate::Ready, Reason::Hook);
        }
        let done = draft.milestone(format!("the first hooks of addon {}", self.addon));
        for &hook in &hooks {
            draft.wait(done, [hook], self.done_at(hook), Reason::Member);
        }
        for &step in &self.ordinary {
            draft.wait(step, [done], Gate::Ready, Reason::Hook);
        }
        Some(done)
    }

    /// Puts the post hooks of a phase after the rest of the chart.
    ///
    /// Hooks that a webhook's backend needs, such as one that gives it its CA, cannot wait for objects that
    /// the webhook holds back. They wait only for the pre hooks and for the webhook's configuration.
    fn add_post_hooks(
        &self,
        phase: HookPhase,
        pre_hooks_done: Option<StepId>,
        exemptions: &Exemptions,
        draft: &mut Draft,
    ) {
        let configuration_needing = |hook: StepId| {
            let mut backends = exemptions.backends.iter();
            backends
                .find(|(_, backend)| backend.exempt.contains(&hook))
                .map(|(configuration, _)| *configuration)
        };
        let (webhook_hooks, hooks): (Vec<StepId>, Vec<StepId>) =
            self.hooks(phase).into_iter().partition(|hook| configuration_needing(*hook).is_some());
        self.run_one_by_one(&webhook_hooks, draft);
        self.run_one_by_one(&hooks, draft);
        for hook in webhook_hooks {
            if self.done_at(hook) == Gate::Ready {
                draft.wait(hook, configuration_needing(hook), Gate::Applied, Reason::Hook);
                draft.wait(hook, pre_hooks_done, Gate::Ready, Reason::Hook);
            }
        }
        if hooks.is_empty() {
            return;
        }

        let rest = draft.milestone(format!("the rest of addon {}", self.addon));
        draft.wait(rest, pre_hooks_done, Gate::Ready, Reason::Member);
        for &step in self.crds.iter().chain(&self.ordinary) {
            // These kinds may become ready only once a post hook has run.
            let may_need_hook = matches!(
                self.input.objects[step].id.kind.pair(),
                kinds::SERVICE | kinds::API_SERVICE | (kinds::ADMISSION, _)
            );
            let gate =
                if may_need_hook || phase == HookPhase::EarlyPost { Gate::Applied } else { Gate::Ready };
            draft.wait(rest, [step], gate, Reason::Member);
        }
        for hook in hooks {
            draft.wait(hook, [rest], Gate::Ready, Reason::Hook);
        }
    }

    /// Makes each hook wait until all those before it are done.
    fn run_one_by_one(&self, hooks: &[StepId], draft: &mut Draft) {
        for (position, &hook) in hooks.iter().enumerate() {
            for &earlier in &hooks[..position] {
                draft.wait(hook, [earlier], self.done_at(earlier), Reason::Hook);
            }
        }
    }

    /// Returns the gate at which a hook is done. As in Helm, a Job or a Pod must finish, and anything else
    /// only has to be applied.
    fn done_at(&self, hook: StepId) -> Gate {
        match self.input.objects[hook].id.kind.pair() {
            kinds::JOB | kinds::POD => Gate::Ready,
            _ => Gate::Applied,
        }
    }
}
