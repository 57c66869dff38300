//! The states of an object, the events that move it between them, and the effects that it asks for.

use std::time::Duration;

use serde_json::Value;
use settle_core::{
    change::{Fingerprint, Interference, Remnant},
    config_digest::ConfigDigests,
    event::Action,
    plan::Gate,
    verdict::Verdict,
};
use settle_kube::write::WriteMode;
use tokio::time::Instant;

/// How far one object has come.
#[derive(Debug, Default)]
pub(crate) enum ObjectState {
    /// It waits for other steps of the plan.
    #[default]
    Blocked,
    /// It is to be compared with the cluster, as soon as its kind is served and listed.
    Comparing(Attempt),
    /// It needs a write that a webhook would intercept, and that webhook is not known to serve.
    AwaitingWebhook(Attempt),
    /// A request for it is queued or in flight.
    Writing(Attempt),
    /// The server refused it for a reason that may pass, so it is compared again at `until`.
    BackingOff { attempt: Attempt, until: Instant },
    /// It is in the cluster as its manifest has it. It is ready if its latest verdict passes and can still be seen to.
    Applied { applied: Applied, is_ready: bool },
    /// Its verdict can no longer change: it is a Job that completed, a spent hook, or was left out of a rehearsal.
    Finished(Option<Applied>),
    /// It cannot be applied.
    Failed,
}

/// What has happened since an object last needed to be compared with the cluster.
#[derive(Debug, Default)]
pub(crate) struct Attempt {
    /// How it was applied earlier in this run, if it is now being applied again.
    pub(super) earlier: Option<Applied>,
    /// It is being compared only because someone else has changed it.
    pub(super) is_after_edit: bool,
    /// How often the server has refused it.
    pub(super) refusals: u32,
    /// When the server first refused it for a reason other than a missing prerequisite or a webhook that is down.
    pub(super) refused_since: Option<Instant>,
    /// Since when it has lacked something that the plan does not provide, such as its kind or its namespace.
    pub(super) missing_since: Option<Instant>,
    /// The resource version at which reading the whole object showed that it needs a write.
    pub(super) differs_at: Option<Value>,
}

/// What is known of an object that this run has written, or has found to need no write.
#[derive(Debug, Clone, Default)]
pub(crate) struct Applied {
    /// Another object with the same name and a different UID is not the one that was applied.
    pub(crate) uid: String,
    /// The digest of the manifest that was applied.
    pub(crate) digest: String,
    /// Its fingerprint when it was last found to match its manifest.
    pub(crate) fingerprint: Fingerprint,
    /// How an operator has adjusted its spec since it was applied, if one has.
    pub(crate) adjustment: Option<String>,
    /// When this run last wrote it. This is `None` if it needed no write.
    pub(crate) written_at: Option<Instant>,
    /// When its verdict first passed.
    pub(crate) ready_at: Option<Instant>,
    /// What this run's update has left of the earlier version.
    pub(crate) remnant: Option<Remnant>,
    /// It needed no write, and has been failing for as long as this run has seen it.
    pub(super) may_be_old_failure: bool,
}

/// Something that has been found out about an object.
#[derive(Debug)]
pub(crate) enum ObjectEvent {
    /// Every step that it waits for has passed its gate.
    Released,
    /// Whatever it was waiting for may be over: its pause, or the webhooks that held it.
    Retry,
    /// A rehearsal leaves it out, for this reason.
    Omitted(&'static str),
    /// It is not as its manifest has it, and this run cannot write it now.
    NotApplied(String),
    /// The cluster does not serve its kind.
    KindMissing(Reason),
    /// A webhook holds its write. There is no reason to give while that webhook is still being probed.
    Intercepted(Option<Reason>),
    /// It must be written, or read in full to find out whether it must.
    NeedsRequest(Request),
    /// Reading it in full showed that it needs a write.
    Differs(Difference),
    /// The server refused a request for it, and may accept a later one.
    Refused(Refusal, Reason),
    /// It can never be applied.
    Rejected(Reason),
    /// It has been written, or has turned out to need no write.
    InCluster(InCluster),
    /// It is a Job that has deleted itself, and the inventory says that this very manifest completed.
    CompletedEarlier { digest: String },
    /// This is its verdict now.
    Evaluated(Verdict),
    /// There is no verdict on it, because something that the verdict needs cannot be seen.
    Unobservable,
    /// It is ready, but its pods were started with config that has changed since.
    ConfigChanged,
    /// Someone else has deleted or replaced what this run applied, as the text says.
    Undone(&'static str),
    /// Someone else has changed it, so it may differ from its manifest.
    MayHaveDrifted,
    /// It is a hook whose delete policy now applies.
    Retired,
}

/// Why an object is not making progress, and what the user can do about it.
#[derive(Debug)]
pub(crate) struct Reason {
    pub(crate) text: String,
    pub(crate) hint: Option<String>,
}

/// A request that an object needs.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) mode: WriteMode,
    /// For a workload, the digests of the config that its pods read.
    pub(crate) config: Option<ConfigDigests>,
}

/// What reading an object in full has shown, if it needs a write.
#[derive(Debug)]
pub(crate) struct Difference {
    pub(crate) resource_version: Value,
    /// See [`Applied::fingerprint`].
    pub(crate) fingerprint: Fingerprint,
    /// What others have done to the fields that the manifest sets, unless that is harmless.
    pub(crate) interference: Option<Interference>,
}

/// Says for how long a refused request is worth repeating.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Refusal {
    /// A webhook did not answer. That is waited for until the deadline.
    WebhookDown,
    /// Something is missing that the rest of the input may yet bring about.
    MissingPrerequisite,
    /// Anything else, which is final once it has lasted for this long.
    Other { grace_period: Duration },
}

/// How an object came to be in the cluster as its manifest has it.
#[derive(Debug)]
pub(crate) struct InCluster {
    pub(crate) action: Action,
    /// Why it was written, unless that is only because its manifest changed.
    pub(crate) reason: String,
    pub(crate) uid: String,
    pub(crate) digest: String,
    /// See [`Applied::fingerprint`].
    pub(crate) fingerprint: Fingerprint,
    /// See [`Applied::remnant`].
    pub(crate) remnant: Option<Remnant>,
}

/// What a step needs to know besides the state and the event.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Facts {
    pub(crate) now: Instant,
    /// The last time that anything in the run was being written or was starting.
    pub(crate) last_progress: Instant,
    /// The run is one that writes.
    pub(crate) may_write: bool,
    /// The run has changed some object.
    pub(crate) has_written: bool,
    pub(crate) is_job: bool,
    pub(crate) is_pod: bool,
}

/// Something that the applier must do as the result of a step.
#[derive(Debug)]
pub(crate) enum Effect {
    /// Look at the object again at once, in its new state.
    Revisit,
    Send(Request),
    /// Report that the object was created, updated or unchanged, with the reason.
    ReportAction(Action, String),
    /// Forget the object's verdict, which is from before it was applied.
    ClearVerdict,
    /// Record the object's verdict and a hint for the user, and report the verdict if anything depends on it.
    SetVerdict(Verdict, Option<String>),
    /// Record the verdict on an object that a rehearsal leaves out, and report it in any case.
    ReportOmission(Verdict),
    /// Let the steps go that wait for the object to reach this gate.
    Pass(Gate),
}

impl ObjectState {
    /// Returns true if the run need not wait for this object any longer.
    pub(crate) fn is_done(&self, must_be_ready: bool) -> bool {
        match self {
            Self::Applied { is_ready, .. } => *is_ready || !must_be_ready,
            Self::Finished(_) => true,
            _ => false,
        }
    }

    /// Returns how the object was last applied in this run, even if it is now being applied again.
    pub(crate) fn last_applied(&self) -> Option<&Applied> {
        match self {
            Self::Applied { applied, .. } => Some(applied),
            Self::Finished(applied) => applied.as_ref(),
            _ => self.attempt()?.earlier.as_ref(),
        }
    }

    /// Returns the resource version at which the object is known to need a write.
    pub(crate) fn differs_at(&self) -> Option<&Value> {
        self.attempt()?.differs_at.as_ref()
    }

    /// Returns true if the object has been waiting for something that the plan does not provide.
    pub(crate) fn lacks_a_prerequisite(&self) -> bool {
        self.attempt().is_some_and(|attempt| attempt.missing_since.is_some())
    }

    /// Returns the name of the state, for logs.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Blocked => "blocked",
            Self::Comparing(_) => "comparing",
            Self::AwaitingWebhook(_) => "awaiting-webhook",
            Self::Writing(_) => "writing",
            Self::BackingOff { .. } => "backing-off",
            Self::Applied { is_ready: false, .. } => "applied",
            Self::Applied { is_ready: true, .. } => "ready",
            Self::Finished(_) => "finished",
            Self::Failed => "failed",
        }
    }

    fn attempt(&self) -> Option<&Attempt> {
        match self {
            Self::Comparing(attempt)
            | Self::AwaitingWebhook(attempt)
            | Self::Writing(attempt)
            | Self::BackingOff { attempt, .. } => Some(attempt),
            Self::Blocked | Self::Applied { .. } | Self::Finished(_) | Self::Failed => None,
        }
    }
}
