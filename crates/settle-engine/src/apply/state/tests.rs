use std::{mem, time::Duration};

use settle_core::{
    change::Fingerprint,
    event::Action,
    plan::Gate,
    verdict::{State, Verdict},
};
use settle_kube::write::WriteMode;
use tokio::time::Instant;

use super::{
    Effect, Facts, InCluster, ObjectEvent as Event, ObjectState, Reason, Refusal, Request, next_state,
};

/// One object, and a clock that moves only when a test moves it.
struct Machine {
    state: ObjectState,
    facts: Facts,
}

impl Machine {
    fn comparing() -> Self {
        let now = Instant::now();
        let facts = Facts {
            now,
            last_progress: now,
            may_write: true,
            has_written: false,
            is_job: false,
            is_pod: false,
        };
        let mut machine = Self { state: ObjectState::Blocked, facts };
        machine.step(Event::Released);
        machine
    }

    fn applied(action: Action) -> Self {
        let mut machine = Self::comparing();
        machine.step(in_cluster(action, ""));
        machine
    }

    fn step(&mut self, event: Event) -> Vec<Effect> {
        let (state, effects) = next_state(mem::take(&mut self.state), event, &self.facts);
        self.state = state;
        effects
    }

    fn wait(&mut self, seconds: u64) {
        self.facts.now += Duration::from_secs(seconds);
    }

    /// Has a write refused, and lets the pause after it pass.
    fn refuse(&mut self, refusal: Refusal) -> Vec<Effect> {
        self.step(Event::NeedsRequest(Request { mode: WriteMode::Apply, config: None }));
        let effects = self.step(Event::Refused(refusal, reason()));
        self.wait(1);
        self.step(Event::Retry);
        effects
    }
}

fn reason() -> Reason {
    Reason { text: "no".into(), hint: None }
}

fn in_cluster(action: Action, reason: &str) -> Event {
    Event::InCluster(InCluster {
        action,
        reason: reason.into(),
        uid: "1".into(),
        digest: "d".into(),
        fingerprint: Fingerprint::default(),
        remnant: None,
    })
}

fn verdict(effects: &[Effect]) -> Option<State> {
    effects.iter().find_map(|effect| match effect {
        Effect::SetVerdict(verdict, _) => Some(verdict.state),
        _ => None,
    })
}

fn passes(effects: &[Effect], gate: Gate) -> bool {
    effects.iter().any(|effect| matches!(effect, Effect::Pass(passed) if *passed == gate))
}

fn reports_an_action(effects: &[Effect]) -> bool {
    effects.iter().any(|effect| matches!(effect, Effect::ReportAction(..)))
}

#[test]
fn an_object_is_done_only_when_it_is_seen_ready() {
    let mut machine = Machine::comparing();
    let effects = machine.step(Event::NeedsRequest(Request { mode: WriteMode::Apply, config: None }));
    assert!(matches!(effects[..], [Effect::Send(_)]));

    let effects = machine.step(in_cluster(Action::Created, ""));
    assert!(passes(&effects, Gate::Applied) && !passes(&effects, Gate::Ready));
    assert!(!machine.state.is_done(true) && machine.state.is_done(false));

    assert!(!passes(&machine.step(Event::Evaluated(Verdict::pending("starting"))), Gate::Ready));
    assert!(passes(&machine.step(Event::Evaluated(Verdict::ready(""))), Gate::Ready));
    assert!(machine.state.is_done(true));
}

#[test]
fn a_ready_object_that_cannot_be_seen_is_not_done() {
    let mut machine = Machine::applied(Action::Created);
    machine.step(Event::Evaluated(Verdict::ready("")));
    machine.step(Event::Unobservable);
    assert!(!machine.state.is_done(true));
}

#[test]
fn a_completed_job_stays_done_when_it_can_no_longer_be_seen() {
    let mut machine = Machine::applied(Action::Created);
    machine.facts.is_job = true;
    machine.step(Event::Evaluated(Verdict::ready("completed")));
    machine.step(Event::Unobservable);
    assert!(machine.state.is_done(true));
}

#[test]
fn a_missing_kind_is_awaited_while_anything_is_starting_and_then_for_thirty_seconds() {
    let mut machine = Machine::comparing();
    assert_eq!(verdict(&machine.step(Event::KindMissing(reason()))), None);
    machine.wait(100);
    machine.facts.last_progress = machine.facts.now;
    machine.wait(30);
    assert_eq!(verdict(&machine.step(Event::KindMissing(reason()))), Some(State::Pending));
    machine.wait(1);
    assert_eq!(verdict(&machine.step(Event::KindMissing(reason()))), Some(State::Failed));
}

#[test]
fn a_run_that_only_waits_never_gives_up_on_a_missing_kind() {
    let mut machine = Machine::comparing();
    machine.facts.may_write = false;
    machine.step(Event::KindMissing(reason()));
    machine.wait(3600);
    assert_eq!(verdict(&machine.step(Event::KindMissing(reason()))), Some(State::Pending));
}

#[test]
fn each_kind_of_refusal_is_retried_for_as_long_as_it_may_pass() {
    let attempts_until_failure = |refusal| {
        let mut machine = Machine::comparing();
        (1..100).find(|_| verdict(&machine.refuse(refusal)) == Some(State::Failed))
    };
    assert_eq!(attempts_until_failure(Refusal::Other { grace_period: Duration::ZERO }), Some(1));
    assert_eq!(attempts_until_failure(Refusal::Other { grace_period: Duration::from_secs(3) }), Some(4));
    assert_eq!(attempts_until_failure(Refusal::MissingPrerequisite), Some(32));
    assert_eq!(attempts_until_failure(Refusal::WebhookDown), None);
}

#[test]
fn a_retry_waits_for_its_pause() {
    let mut machine = Machine::comparing();
    machine.step(Event::Refused(Refusal::WebhookDown, reason()));
    machine.step(Event::Retry);
    assert_eq!(machine.state.name(), "backing-off");
    machine.wait(1);
    machine.step(Event::Retry);
    assert_eq!(machine.state.name(), "comparing");
}

#[test]
fn a_failure_from_before_the_run_is_pending_once_the_run_has_changed_something() {
    let failed = || Event::Evaluated(Verdict::failed("stuck"));
    let mut untouched = Machine::applied(Action::Unchanged);
    assert_eq!(verdict(&untouched.step(failed())), Some(State::Failed));
    untouched.facts.has_written = true;
    assert_eq!(verdict(&untouched.step(failed())), Some(State::Pending));

    // Once it has been seen in another state, a failure is a new one.
    untouched.step(Event::Evaluated(Verdict::pending("restarting")));
    assert_eq!(verdict(&untouched.step(failed())), Some(State::Failed));

    let mut written = Machine::applied(Action::Updated);
    written.facts.has_written = true;
    assert_eq!(verdict(&written.step(failed())), Some(State::Failed));
}

#[test]
fn a_second_write_is_reported_only_if_it_has_a_reason_and_must_become_ready_again() {
    for (reason, is_reported) in [("", false), ("restarts, since configmap/app changed", true)] {
        let mut machine = Machine::applied(Action::Created);
        machine.step(Event::ConfigChanged);
        assert!(!machine.state.is_done(true));
        assert_eq!(reports_an_action(&machine.step(in_cluster(Action::Updated, reason))), is_reported);
        assert!(!machine.state.is_done(true));
    }
}

#[test]
fn a_failed_object_stays_failed() {
    let mut machine = Machine::comparing();
    machine.step(Event::Rejected(reason()));
    for event in
        [Event::Released, Event::Retry, in_cluster(Action::Created, ""), Event::Evaluated(Verdict::ready(""))]
    {
        assert!(machine.step(event).is_empty());
        assert_eq!(machine.state.name(), "failed");
    }
}
