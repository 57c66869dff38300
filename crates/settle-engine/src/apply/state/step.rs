//! The step function. It reads neither the cluster nor a clock, so it can be tested with plain values.

use std::time::Duration;

use settle_core::{
    change::{IGNORE_ANNOTATION, Interference},
    event::Action,
    plan::Gate,
    verdict::{State, Verdict},
};

use super::types::{
    Applied, Attempt, Difference, Effect, Facts, InCluster, ObjectEvent, ObjectState, Reason, Refusal,
};
use crate::pacing::retry_pause;

/// How long a missing kind or other prerequisite is waited for, once nothing in the input is still starting.
const PREREQUISITE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a prerequisite must be missing before that is reported. Most appear sooner, and are not worth a line.
const PREREQUISITE_REPORT_DELAY: Duration = Duration::from_millis(300);

type Transition = (ObjectState, Vec<Effect>);

/// Returns the state that follows an event, and what must be done about it. An event that means nothing in the present
/// state changes nothing.
pub(crate) fn next_state(state: ObjectState, event: ObjectEvent, facts: &Facts) -> Transition {
    use ObjectEvent as Event;
    use ObjectState::{AwaitingWebhook, BackingOff, Blocked, Comparing, Failed, Finished, Writing};

    match (state, event) {
        (Blocked, Event::Released) => compare(Attempt::default()),
        (AwaitingWebhook(attempt), Event::Retry) => compare(attempt),
        (BackingOff { attempt, until }, Event::Retry) if until <= facts.now => compare(attempt),

        (Comparing(attempt), Event::NotApplied(reason)) => {
            (Comparing(attempt), vec![Effect::SetVerdict(Verdict::pending(reason), None)])
        }
        (Comparing(attempt), Event::KindMissing(reason)) => {
            await_prerequisite(attempt, reason, facts, Comparing)
        }
        (Comparing(attempt) | AwaitingWebhook(attempt), Event::Intercepted(reason)) => {
            (AwaitingWebhook(attempt), reason.map(pending).into_iter().collect())
        }
        (Comparing(attempt), Event::NeedsRequest(request)) => (Writing(attempt), vec![Effect::Send(request)]),
        (Comparing(_), Event::CompletedEarlier { digest }) => completed_earlier(digest, facts),
        (
            Writing(Attempt { is_after_edit: true, earlier: Some(applied), .. }),
            Event::Differs(difference),
        ) if facts.may_write => edited(applied, difference),
        (Writing(attempt), Event::Differs(Difference { resource_version, .. })) => {
            compare(Attempt { differs_at: Some(resource_version), ..attempt })
        }
        (Comparing(attempt) | Writing(attempt), Event::Refused(refusal, reason)) => {
            back_off(attempt, refusal, reason, facts)
        }
        (Comparing(attempt) | Writing(attempt), Event::InCluster(outcome)) => {
            in_cluster(attempt.earlier, outcome, facts)
        }
        (Comparing(_) | Writing(_), Event::Omitted(why)) => {
            let verdict = Verdict::unverified(format!("rehearsal: {why}"));
            (Finished(None), vec![Effect::ReportOmission(verdict), Effect::Pass(Gate::Ready)])
        }

        (ObjectState::Applied { applied, .. }, Event::Evaluated(verdict)) => {
            evaluated(applied, verdict, facts)
        }
        (ObjectState::Applied { applied, .. }, Event::Undone(how)) => (
            ObjectState::Applied { applied, is_ready: false },
            vec![Effect::SetVerdict(Verdict::failed(how), None)],
        ),
        // What cannot be seen is not ready, whatever it last was.
        (ObjectState::Applied { applied, .. }, Event::Unobservable) => {
            (ObjectState::Applied { applied, is_ready: false }, Vec::new())
        }
        (ObjectState::Applied { mut applied, .. }, Event::ConfigChanged) => {
            applied.ready_at.get_or_insert(facts.now);
            compare(Attempt { earlier: Some(applied), ..Attempt::default() })
        }
        (ObjectState::Applied { applied, .. }, Event::MayHaveDrifted) => {
            compare(Attempt { earlier: Some(applied), is_after_edit: true, ..Attempt::default() })
        }

        (state, Event::Retired) => (Finished(state.last_applied().cloned()), Vec::new()),
        (state @ (Blocked | Finished(_) | Failed), _) => (state, Vec::new()),
        (_, Event::Rejected(reason)) => fail(reason),
        (state, _) => (state, Vec::new()),
    }
}

fn compare(attempt: Attempt) -> Transition {
    (ObjectState::Comparing(attempt), vec![Effect::Revisit])
}

fn fail(reason: Reason) -> Transition {
    (ObjectState::Failed, vec![Effect::SetVerdict(Verdict::failed(reason.text), reason.hint)])
}

fn pending(reason: Reason) -> Effect {
    Effect::SetVerdict(Verdict::pending(reason.text), reason.hint)
}

/// Waits in the state that `waiting` makes, for as long as something in the run could still provide what is missing.
fn await_prerequisite(
    mut attempt: Attempt,
    reason: Reason,
    facts: &Facts,
    waiting: impl FnOnce(Attempt) -> ObjectState,
) -> Transition {
    let since = *attempt.missing_since.get_or_insert(facts.now);
    if facts.may_write && facts.now - since.max(facts.last_progress) > PREREQUISITE_TIMEOUT {
        fail(reason)
    } else if facts.now - since > PREREQUISITE_REPORT_DELAY {
        (waiting(attempt), vec![pending(reason)])
    } else {
        (waiting(attempt), Vec::new())
    }
}

/// Pauses after a refused request, or fails the object if the refusal has lasted for too long.
fn back_off(mut attempt: Attempt, refusal: Refusal, reason: Reason, facts: &Facts) -> Transition {
    attempt.refusals = attempt.refusals.saturating_add(1);
    let until = facts.now + retry_pause(attempt.refusals);
    let backing_off = |attempt| ObjectState::BackingOff { attempt, until };
    match refusal {
        Refusal::WebhookDown => (backing_off(attempt), vec![pending(reason)]),
        Refusal::MissingPrerequisite => await_prerequisite(attempt, reason, facts, backing_off),
        Refusal::Other { grace_period } => {
            let since = *attempt.refused_since.get_or_insert(facts.now);
            if facts.now - since >= grace_period { fail(reason) } else { (backing_off(attempt), Vec::new()) }
        }
    }
}

/// Fails an object that someone else has overwritten. Writing it again could undo a repair that was made in a hurry, or
/// start a fight with another tool, so that choice is left to whoever starts the next run.
fn edited(mut applied: Applied, difference: Difference) -> Transition {
    match difference.interference {
        Some(Interference::Overwritten(text)) => {
            let hint = format!(
                "run this again to undo the change, or leave the field to others with {IGNORE_ANNOTATION}"
            );
            return fail(Reason { text, hint: Some(hint) });
        }
        Some(Interference::Adjusted(text)) => applied.adjustment = Some(text),
        None => applied.adjustment = None,
    }
    applied.fingerprint = applied.fingerprint.with_fields_of(difference.fingerprint);
    (ObjectState::Applied { applied, is_ready: false }, vec![Effect::Revisit])
}

fn in_cluster(earlier: Option<Applied>, outcome: InCluster, facts: &Facts) -> Transition {
    let is_first = earlier.is_none();
    let is_unchanged = outcome.action == Action::Unchanged;
    let fingerprint = match &earlier {
        Some(earlier) if is_unchanged => earlier.fingerprint.with_fields_of(outcome.fingerprint),
        _ => outcome.fingerprint,
    };
    let mut applied = Applied {
        uid: outcome.uid,
        digest: outcome.digest,
        fingerprint,
        adjustment: None,
        ..earlier.unwrap_or_default()
    };
    if !is_unchanged {
        applied.written_at = Some(facts.now);
    }
    if outcome.remnant.is_some() {
        applied.remnant = outcome.remnant;
    }

    let mut effects = Vec::new();
    // A later write is news only if it has a reason, such as a restart. Otherwise it only brings digests up to date.
    if facts.may_write && (is_first || (!is_unchanged && !outcome.reason.is_empty())) {
        effects.push(Effect::ReportAction(outcome.action, outcome.reason));
    }
    if is_first {
        // A Job or a pod that has failed stays failed, whatever else the run changes.
        applied.may_be_old_failure = is_unchanged && !facts.is_job && !facts.is_pod;
        effects.push(Effect::ClearVerdict);
    }
    effects.extend([Effect::Revisit, Effect::Pass(Gate::Applied)]);
    (ObjectState::Applied { applied, is_ready: false }, effects)
}

fn completed_earlier(digest: String, facts: &Facts) -> Transition {
    let mut effects = Vec::new();
    if facts.may_write {
        effects.push(Effect::ReportAction(Action::Unchanged, String::new()));
    }
    effects.extend([
        Effect::Pass(Gate::Applied),
        Effect::SetVerdict(Verdict::ready("completed in an earlier run"), None),
        Effect::Pass(Gate::Ready),
    ]);
    (ObjectState::Finished(Some(Applied { digest, ..Applied::default() })), effects)
}

fn evaluated(mut applied: Applied, mut verdict: Verdict, facts: &Facts) -> Transition {
    applied.may_be_old_failure &= verdict.state == State::Failed;
    if applied.may_be_old_failure && facts.has_written {
        // The object failed before this run, and something that the run has changed may be the cure.
        verdict.state = State::Pending;
    }
    if !verdict.releases_dependents() {
        return (ObjectState::Applied { applied, is_ready: false }, vec![Effect::SetVerdict(verdict, None)]);
    }
    applied.ready_at.get_or_insert(facts.now);
    let state = if facts.is_job && verdict.state == State::Ready {
        ObjectState::Finished(Some(applied))
    } else {
        ObjectState::Applied { applied, is_ready: verdict.state.passes() }
    };
    (state, vec![Effect::SetVerdict(verdict, None), Effect::Pass(Gate::Ready)])
}
