//! Keeps a diagnosis for each object that stays pending, and tells when waiting for one cannot help.

use std::{collections::HashMap, time::Duration};

use settle_core::{Cause, Error, ObjectId, diagnosis::Finding, kinds};
use settle_kube::{
    Client,
    cache::{BACKLOG, StoreId},
    evidence,
};
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};

use super::view::ClusterView;

/// An error shows no more objects than this either.
pub(super) const MAX_PATIENTS: usize = 20;
/// Most objects are ready sooner, and cost no further watch.
const FIRST_VISIT: Duration = Duration::from_secs(2);
const ROUND: Duration = Duration::from_millis(500);
/// How long a hopeless finding must stand, in case it is about a pod that is being replaced.
const SECOND_OPINION: Duration = Duration::from_secs(3);
/// How often the same trouble is shown again, if its wording changes.
const REPEAT: Duration = Duration::from_secs(10);
const LAST_VISIT: Duration = Duration::from_secs(5);
const LOG_LINES: usize = 5;
const LOG_WIDTH: usize = 300;

/// An object that exists and is not ready.
pub(super) struct UnreadyObject {
    pub(super) id: ObjectId,
    pub(super) feed: StoreId,
    /// A hopeless finding about it ends the run.
    pub(super) may_fail: bool,
}

impl UnreadyObject {
    /// A Deployment that its controller has yet to see has nothing under it to examine.
    fn is_untouched(&self, view: &ClusterView) -> bool {
        let live = view.cache[self.feed].get(&self.id.namespace, &self.id.name);
        self.id.kind.pair() == ("apps", "Deployment")
            && live.is_some_and(|live| live["status"]["observedGeneration"].is_null())
    }
}

struct Diagnosis {
    opened: Instant,
    findings: Vec<Finding>,
    /// The findings as they may be shown: with logs, and without secrets.
    causes: Vec<Cause>,
    is_writing_up: bool,
    /// The causes last shown, their topics, and when that was.
    shown: Option<(Vec<Cause>, Vec<String>, Instant)>,
    hopeless_since: Option<Instant>,
}

impl Diagnosis {
    fn show(&mut self, id: &ObjectId, view: &ClusterView) {
        let topics: Vec<String> = self.findings.iter().map(|finding| finding.topic.clone()).collect();
        let is_news = match &self.shown {
            None => !self.causes.is_empty(),
            Some((causes, earlier, at)) => {
                *causes != self.causes && (*earlier != topics || at.elapsed() > REPEAT)
            }
        };
        if is_news {
            view.reporter.diagnosis(id, &self.causes);
            self.shown = Some((self.causes.clone(), topics, Instant::now()));
        }
    }
}

pub(super) type DiagnosisResult = (ObjectId, Vec<Cause>);

#[derive(Default)]
pub(super) struct Diagnoser {
    cases: HashMap<ObjectId, Diagnosis>,
    write_ups: JoinSet<DiagnosisResult>,
    last_round: Option<Instant>,
}

impl Diagnoser {
    pub(super) fn is_due(&self) -> bool {
        self.last_round.is_none_or(|time| time.elapsed() >= ROUND)
    }

    /// Returns a patient that waiting cannot help.
    pub(super) fn round(&mut self, patients: &[UnreadyObject], view: &ClusterView) -> Option<ObjectId> {
        self.last_round = Some(Instant::now());
        for patient in patients.iter().filter(|patient| !patient.is_untouched(view)) {
            self.visit(patient, FIRST_VISIT, view);
        }
        let is_lost = |patient: &&UnreadyObject| {
            let since = self.cases.get(&patient.id).and_then(|case| case.hopeless_since);
            patient.may_fail && since.is_some_and(|since| since.elapsed() > SECOND_OPINION)
        };
        patients.iter().find(is_lost).map(|patient| patient.id.clone())
    }

    /// Returns whether the diagnosis is up to date.
    fn visit(&mut self, patient: &UnreadyObject, not_before: Duration, view: &ClusterView) -> bool {
        let case = self.cases.entry(patient.id.clone()).or_insert_with(|| Diagnosis {
            opened: Instant::now(),
            findings: Vec::new(),
            causes: Vec::new(),
            is_writing_up: false,
            shown: None,
            hopeless_since: None,
        });
        let feed = &view.cache[patient.feed];
        let Some(entry) = feed.entry(&patient.id.namespace, &patient.id.name) else { return true };
        if case.opened.elapsed() < not_before || case.is_writing_up {
            return false;
        }
        case.show(&patient.id, view);
        let findings = view.examine(&entry.object).ok().filter(|_| feed.is_synced());
        let is_hopeless = findings.iter().flatten().any(|finding| finding.is_hopeless);
        case.hopeless_since = is_hopeless.then(|| case.hopeless_since.unwrap_or_else(Instant::now));
        let Some(findings) = findings else { return false };
        // A Job's pods can go with its failure, and what was known of them is still the cause.
        if findings == case.findings || (findings.is_empty() && patient.id.kind.pair() == kinds::JOB) {
            return true;
        }
        (case.findings, case.is_writing_up) = (findings.clone(), true);
        self.write_ups.spawn(write_up(view.client.clone(), patient.id.clone(), findings));
        false
    }

    /// Safe to cancel.
    pub(super) async fn write_up(&mut self) -> DiagnosisResult {
        super::next(&mut self.write_ups).await
    }

    pub(super) fn on_write_up(&mut self, (id, mut causes): DiagnosisResult, view: &ClusterView) {
        let Some(case) = self.cases.get_mut(&id) else { return };
        case.is_writing_up = false;
        // The kubelet removes a container's log around the time that it starts the next.
        for cause in causes.iter_mut().filter(|cause| cause.log.is_empty()) {
            let earlier = case.causes.iter().find(|earlier| earlier.object == cause.object);
            cause.log.extend(earlier.into_iter().flat_map(|earlier| earlier.log.clone()));
        }
        case.causes = causes;
        case.show(&id, view);
    }

    /// Brings the diagnoses up to date, and adds them to the problems of `error`.
    pub(super) async fn explain(
        &mut self,
        error: &mut Error,
        patients: &[UnreadyObject],
        view: &mut ClusterView,
    ) {
        let visits = async {
            while patients.iter().filter(|patient| !self.visit(patient, Duration::ZERO, view)).count() > 0 {
                tokio::select! {
                    _ = view.news(BACKLOG) => {}
                    write_up = self.write_up() => self.on_write_up(write_up, view),
                }
            }
        };
        let _what_is_known_must_do = timeout(LAST_VISIT, visits).await;

        let cases =
            error.problems.iter_mut().filter_map(|problem| Some((self.cases.get(&problem.object)?, problem)));
        let mut hint = None;
        for (case, problem) in cases {
            problem.causes.clone_from(&case.causes);
            let pod = case.findings.iter().find(|finding| finding.cause.object.kind.pair() == kinds::POD);
            hint = hint.or(pod.or(case.findings.first()).map(Finding::hint));
        }
        error.hint = error.hint.take().or(hint);
    }
}

async fn write_up(client: Client, id: ObjectId, findings: Vec<Finding>) -> DiagnosisResult {
    let secrets: Vec<&ObjectId> = findings.iter().flat_map(|finding| &finding.secrets).collect();
    let mask = evidence::mask(&client, secrets).await;
    let mut causes = Vec::new();
    for Finding { cause, log, .. } in findings {
        let mut cause = Cause::new(cause.object, mask.text(&cause.reason));
        if let Some(log) = log {
            let text =
                evidence::log(&client, &cause.object, &log, LOG_LINES, &mask).await.unwrap_or_default();
            cause.log = text.trim_end().lines().map(|line| line.chars().take(LOG_WIDTH).collect()).collect();
        }
        causes.push(cause);
    }
    (id, causes)
}
