//! Puts the content of a run's revision together.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use futures::future::try_join_all;
use settle_core::{
    Object, ObjectId, Result,
    chart::StoredChart,
    inventory::Member,
    revision::{Content, Revision, StoredAddon},
};
use settle_kube::{Client, StoredHistory, release_records};

use crate::options::{RunOptions, Waiver};

/// All of a revision's content but the objects, which stay in the run's plan until they are needed.
#[derive(Default)]
pub(crate) struct Draft {
    /// The addons of the run, without their objects.
    addons: Vec<StoredAddon<'static>>,
    /// The addons whose Helm records are in the cluster already, and so must be read from there.
    unchanged_charts: BTreeSet<String>,
    settings: Content<'static>,
    /// The members of the set that the run neither applies nor prunes.
    pub(crate) other_members: BTreeMap<ObjectId, Member>,
    /// The objects that exist already, and that the run takes into the set.
    pub(crate) adopted: BTreeSet<ObjectId>,
    /// The set had members before the run.
    pub(crate) had_members: bool,
}

impl Draft {
    pub(crate) fn of(RunOptions { bundle, checks, policy, .. }: &RunOptions) -> Self {
        let mut draft = Self::default();
        for addon in &bundle.addons {
            let chart = addon.release.as_ref().map(StoredChart::of);
            let has_record = addon.release.as_ref().is_some_and(|release| release.has_record());
            if has_record && chart.as_ref().is_some_and(|chart| chart.record.is_none()) {
                draft.unchanged_charts.insert(addon.name.clone());
            }
            draft.addons.push(StoredAddon {
                name: addon.name.clone(),
                namespace: addon.namespace.clone(),
                creates_namespace: bundle.namespaces.contains(&addon.namespace),
                needs: addon.needs.clone(),
                objects: Vec::new(),
                chart,
                decrypted: addon.decrypted.clone(),
            });
        }
        let waivers = policy.waivers.iter().map(|Waiver { kind, name }| (kind.clone(), name.clone()));
        draft.settings = Content {
            checks: checks.clone(),
            waivers: waivers.collect(),
            is_rehearsal: policy.rehearse,
            ..Content::default()
        };
        draft
    }

    /// Returns the content as far as the run's own addons go. `objects` are those of its plan.
    pub(super) fn of_run<'a>(&self, objects: &'a [Object]) -> Content<'a> {
        let is_ordinary = |object: &&Object| object.hook.as_ref().is_none_or(|hook| hook.is_also_ordinary);
        let with_objects = |addon: &StoredAddon<'static>| {
            let own = objects.iter().filter(|object| *object.addon == addon.name).filter(is_ordinary);
            StoredAddon { objects: own.map(Cow::Borrowed).collect(), ..addon.clone() }
        };
        Content {
            addons: self.addons.iter().map(with_objects).collect(),
            left_alone: self.other_members.keys().cloned().collect(),
            adopted: self.adopted.clone(),
            checks: self.settings.checks.clone(),
            waivers: self.settings.waivers.clone(),
            is_rehearsal: self.settings.is_rehearsal,
        }
    }

    /// Returns the whole content, and fills in what `revision` says about it.
    pub(super) async fn complete<'a>(
        &self,
        client: &Client,
        history: &StoredHistory,
        objects: &'a [Object],
        revision: &mut Revision,
    ) -> Result<Content<'a>> {
        let mut content = self.of_run(objects);
        let unchanged = content.addons.iter_mut().filter(|addon| self.unchanged_charts.contains(&addon.name));
        let reads: Vec<_> = unchanged
            .filter_map(|addon| addon.chart.as_mut())
            .map(|chart| read_record(client, chart))
            .collect();
        try_join_all(reads).await?;

        let previous = history.revisions().newest();
        if let Some(previous) = previous.filter(|_| !revision.only.is_empty())
            // If it cannot be read, the other addons count as unrecorded.
            && let Ok(earlier) = history.content(previous).await
        {
            self.carry_over(earlier, previous, &mut content, revision);
        }
        revision.digests = content.digests();
        let others = self.other_members.values().filter(|member| !member.spared).map(|member| &member.addon);
        let unrecorded =
            others.filter(|addon| !revision.has_applied(addon) && !revision.digests.contains_key(*addon));
        revision.unrecorded = unrecorded.cloned().collect();
        revision.has_adopted = !self.adopted.is_empty();
        revision.follows_unrecorded_state = previous.is_none() && self.had_members;
        Ok(content)
    }

    /// Adds the addons that the run leaves out, as the `previous` revision has them.
    fn carry_over(
        &self,
        earlier: Content<'static>,
        previous: &Revision,
        content: &mut Content<'_>,
        revision: &mut Revision,
    ) {
        for mut addon in earlier.addons {
            if revision.has_applied(&addon.name) {
                continue;
            }
            // An object may have moved to one of the run's addons, or have been forgotten. If its kind was unknown when
            // it was recorded, it has a namespace that it does not have now.
            addon.objects.retain(|object| {
                content.left_alone.remove(&object.id)
                    || content.left_alone.remove(&ObjectId { namespace: String::new(), ..object.id.clone() })
            });
            if addon.objects.is_empty() {
                continue;
            }
            let checks = earlier.checks.iter();
            let own_checks =
                checks.filter(|check| addon.objects.iter().any(|object| object.id == check.service));
            content.checks.extend(own_checks.cloned());
            if !previous.was_ready(std::slice::from_ref(&addon.name)) {
                revision.unproved.insert(addon.name.clone());
            }
            content.addons.push(addon);
        }
        content.waivers.extend(earlier.waivers);
        content.waivers.sort();
        content.waivers.dedup();
        content.is_rehearsal |= earlier.is_rehearsal;
    }
}

async fn read_record(client: &Client, chart: &mut StoredChart) -> Result<()> {
    chart.record = release_records::unsuperseded(client, &chart.release).await?.newest().cloned();
    Ok(())
}
