//! Keeps a diagnosis for each object that stays pending, and tells when waiting for one cannot help.

use std::{collections::HashMap, mem, time::Duration};

use jiff::Timestamp;
use settle_core::{Cause, Error, ObjectId, diagnosis::Finding, event::Reporter, kinds};
use settle_kube::cache::StoreId;
use tokio::time::Instant;

use super::{
    evidence::{DiagnosisResult, EvidenceRequest},
    lookup,
};
use crate::{readiness::Evaluator, view::ClusterView};

/// At most this many objects are diagnosed, which is also as many as an error shows.
pub(crate) const MAX_DIAGNOSED: usize = 20;
/// How long an object is pending before it is first diagnosed. Most are ready sooner, and so cost no further watch.
const FIRST_DIAGNOSIS_DELAY: Duration = Duration::from_secs(2);
const DIAGNOSIS_INTERVAL: Duration = Duration::from_millis(500);
/// How long a finding that waiting cannot help must last before it ends the run. It may be about a pod that is being
/// replaced.
const FAILURE_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// How often the same trouble is reported again while its wording keeps changing, as a restart count does.
const REPEAT_INTERVAL: Duration = Duration::from_secs(10);

/// An object that the run waits for, and that is not ready.
pub(crate) struct UnreadyObject {
    pub(crate) id: ObjectId,
    pub(crate) store: StoreId,
    /// A finding that waiting cannot help this object ends the run.
    pub(crate) may_fail_run: bool,
}

impl UnreadyObject {
    /// Returns true for a Deployment that its controller has not seen yet. It has no pods to examine.
    fn awaits_its_controller(&self, view: &ClusterView) -> bool {
        let live = view.stores[self.store].get(&self.id.namespace, &self.id.name);
        self.id.kind.pair() == kinds::DEPLOYMENT
            && live.is_some_and(|live| live["status"]["observedGeneration"].is_null())
    }
}

/// What is known about why one object is not ready.
struct Diagnosis {
    pending_since: Instant,
    findings: Vec<Finding>,
    /// The findings as they may be shown: with logs, and without secret values.
    causes: Vec<Cause>,
    /// The logs for the latest findings are being fetched.
    awaits_evidence: bool,
    last_report: Option<Report>,
    /// Since when the findings have said that waiting cannot help.
    unrecoverable_since: Option<Instant>,
}

/// A diagnosis as it was last reported.
struct Report {
    causes: Vec<Cause>,
    topics: Vec<String>,
    at: Instant,
}

impl Diagnosis {
    fn new(now: Instant) -> Self {
        Self {
            pending_since: now,
            findings: Vec::new(),
            causes: Vec::new(),
            awaits_evidence: false,
            last_report: None,
            unrecoverable_since: None,
        }
    }

    fn report_if_new(&mut self, id: &ObjectId, reporter: &Reporter, now: Instant) {
        let topics: Vec<String> = self.findings.iter().map(|finding| finding.topic.clone()).collect();
        let is_new = match &self.last_report {
            None => !self.causes.is_empty(),
            Some(last) => {
                last.causes != self.causes && (last.topics != topics || now - last.at > REPEAT_INTERVAL)
            }
        };
        if is_new {
            reporter.diagnosis(id, &self.causes);
            self.last_report = Some(Report { causes: self.causes.clone(), topics, at: now });
        }
    }
}

/// Diagnoses the objects that a run is waiting for, and reports each diagnosis as it changes.
pub(crate) struct Diagnoser {
    reporter: Reporter,
    /// When the run began, by the API server's clock.
    run_began: Timestamp,
    diagnoses: HashMap<ObjectId, Diagnosis>,
    new_requests: Vec<EvidenceRequest>,
    last_diagnosed: Option<Instant>,
}

impl Diagnoser {
    pub(crate) fn new(reporter: Reporter, run_began: Timestamp) -> Self {
        Self {
            reporter,
            run_began,
            diagnoses: HashMap::new(),
            new_requests: Vec::new(),
            last_diagnosed: None,
        }
    }

    /// Returns the evidence that has been asked for since the last call. The caller must fetch it.
    pub(crate) fn take_new_requests(&mut self) -> Vec<EvidenceRequest> {
        mem::take(&mut self.new_requests)
    }

    /// Returns true if it is time for [`Self::diagnose_all`].
    pub(crate) fn is_due(&self, now: Instant) -> bool {
        self.last_diagnosed.is_none_or(|time| now - time >= DIAGNOSIS_INTERVAL)
    }

    /// Diagnoses those objects that have been pending for a while. Returns one that waiting cannot help, if any.
    pub(crate) fn diagnose_all(
        &mut self,
        objects: &[UnreadyObject],
        evaluator: &Evaluator,
    ) -> Option<ObjectId> {
        let now = evaluator.view.now();
        self.last_diagnosed = Some(now);
        for object in objects.iter().filter(|object| !object.awaits_its_controller(&evaluator.view)) {
            self.diagnose(object, FIRST_DIAGNOSIS_DELAY, evaluator);
        }
        let is_unrecoverable = |object: &&UnreadyObject| {
            let since = self.diagnoses.get(&object.id).and_then(|diagnosis| diagnosis.unrecoverable_since);
            object.may_fail_run && since.is_some_and(|since| now - since > FAILURE_GRACE_PERIOD)
        };
        objects.iter().find(is_unrecoverable).map(|object| object.id.clone())
    }

    /// Diagnoses these objects without delay, for a run that has failed. Returns true if every diagnosis is complete,
    /// and false if one still waits for a watch or for logs.
    pub(crate) fn diagnose_now(&mut self, objects: &[UnreadyObject], evaluator: &Evaluator) -> bool {
        let mut is_complete = true;
        for object in objects {
            is_complete &= self.diagnose(object, Duration::ZERO, evaluator);
        }
        is_complete
    }

    /// Takes in the causes that an [`EvidenceRequest`] has produced.
    pub(crate) fn on_result(&mut self, DiagnosisResult { id, mut causes }: DiagnosisResult, now: Instant) {
        let Some(diagnosis) = self.diagnoses.get_mut(&id) else { return };
        diagnosis.awaits_evidence = false;
        // The kubelet removes a container's log around the time that it starts the next, so keep the log that we have.
        for cause in causes.iter_mut().filter(|cause| cause.log.is_empty()) {
            if let Some(earlier) = diagnosis.causes.iter().find(|earlier| earlier.object == cause.object) {
                cause.log.clone_from(&earlier.log);
            }
        }
        diagnosis.causes = causes;
        diagnosis.report_if_new(&id, &self.reporter, now);
    }

    /// Adds the known causes to each problem of `error`. If it has no hint, it gets one that shows more of the first.
    pub(crate) fn add_causes(&self, error: &mut Error) {
        for problem in &mut error.problems {
            let Some(diagnosis) = self.diagnoses.get(&problem.object) else { continue };
            problem.causes.clone_from(&diagnosis.causes);
            if error.hint.is_none() {
                let about_a_pod =
                    diagnosis.findings.iter().find(|finding| finding.cause.object.kind.pair() == kinds::POD);
                error.hint = about_a_pod.or(diagnosis.findings.first()).map(Finding::hint);
            }
        }
    }

    /// Examines one object, if it has been pending for `delay`. Returns true if its diagnosis is complete.
    fn diagnose(&mut self, object: &UnreadyObject, delay: Duration, evaluator: &Evaluator) -> bool {
        let UnreadyObject { id, store, .. } = object;
        let now = evaluator.view.now();
        let diagnosis = self.diagnoses.entry(id.clone()).or_insert_with(|| Diagnosis::new(now));
        let store = &evaluator.view.stores[*store];
        let Some(entry) = store.entry(&id.namespace, &id.name) else { return true };
        if now - diagnosis.pending_since < delay || diagnosis.awaits_evidence {
            return false;
        }
        diagnosis.report_if_new(id, &self.reporter, now);

        let findings = match lookup::examine(evaluator, &entry.object, self.run_began) {
            Ok(findings) if store.is_synced() => findings,
            _ => {
                diagnosis.unrecoverable_since = None;
                return false;
            }
        };
        if findings.iter().any(|finding| finding.is_unrecoverable) {
            diagnosis.unrecoverable_since.get_or_insert(now);
        } else {
            diagnosis.unrecoverable_since = None;
        }
        // A Job's pods can be deleted when it fails, and what was known of them is still the cause.
        let has_lost_its_pods = findings.is_empty() && id.kind.pair() == kinds::JOB;
        if findings == diagnosis.findings || has_lost_its_pods {
            return true;
        }
        diagnosis.findings.clone_from(&findings);
        diagnosis.awaits_evidence = true;
        self.new_requests.push(EvidenceRequest { id: id.clone(), findings });
        false
    }
}
