//! The English words that controllers use in a status, in lists that are separated by spaces.

/// Words that say that something works or has succeeded.
pub(super) const GOOD: &str = "accepted active admitted alive applied attached available bound complete completed \
    compliant configured connected converged current deployed done enforced established finished functional good \
    green healthy installed insync inuse issued live nominal normal ok okay online operational pass passed passing \
    poweredon programmed provisioned published reachable ready reconciled resolved rolledout running satisfied \
    serving stable steady succeed succeeded success successful successfully synced synchronised synchronized true \
    up updated uptodate usable valid verified working";

/// Words for a step that has been taken. It may be the last step or the first, so it does not show that the object
/// works.
pub(super) const STEP: &str = "acknowledged allocated approved assigned bootstrapped created exists generated \
    initialised initialized launched prepared registered started validated";

/// Words that say that something is switched off, which is right only if the spec asks for it.
pub(super) const OFF: &str = "asleep deactivated deallocated disabled frozen halted hibernated hibernation inactive \
    off offline parked paused poweredoff poweroff scaleddown shutdown shutoff sleeping stopped suspended";

/// Words for the work of bringing an object up for the first time.
pub(super) const STARTING: &str = "bootstrapping creating init initialising initializing installing launching \
    pending preparing provisioning settingup starting";

/// Other words that say that something is not there yet.
pub(super) const UNDER_WAY: &str = "applying awaiting backoff building configuring deleting deploying draining \
    false inprogress issuing migrating modifying needed needs onhold outdated processing progress progressing \
    queued rebalancing reconciling recovering requested required requires resizing restarting restoring resuming \
    retry retrying rolling scaling scheduled shuttingdown stale stopping submitted syncing terminating unknown \
    updating upgrading wait waiting";

/// Words that name trouble, or a level of health that is less than full.
pub(super) const BAD: &str = "abandoned abort aborted abnormal alarm amber bad blocked broken canceled cancelled \
    conflict conflicted conflicts corrupt corrupted crash crashed crashing crashloop crashloopbackoff critical \
    dead declined degraded deleted denied destroyed disconnected diverged down drift drifted err error errored \
    errors evicted exceeded exception exhausted expired fail failed failing failure failures fallback fatal fault \
    faulted faulty fenced forbidden impaired inaccessible inadmissible incompatible incomplete inconclusive \
    inconsistent incorrect inoperable insufficient interrupted invalid issues killed lagging lost malformed \
    misconfigured mismatch missing noncompliant notfound orange orphan orphaned outage outofdate outofsync overloaded \
    partial partially partly pressure problem problems quarantined red refused rejected revoked rolledback stalled \
    stuck terminal terminated throttled timedout timeout unable unauthenticated unauthorized unrecoverable \
    unresponsive unschedulable unsupported violated violation violations warn warning warnings yellow";

/// Words that end in `ing`, but name a feature and not work under way.
pub(super) const FEATURES: &str = "alerting archiving autoscaling balancing billing binding caching logging mapping \
    messaging monitoring networking peering pooling ring routing setting sharding signing string thing tracing";

/// Words that, as a phase, say that an object is going about its ordinary business.
pub(super) const ON_DUTY: &str = "accepting collecting enabled enforcing following forwarding idle leading \
    listening mirroring monitoring operating polling protected protecting replicating streaming watching";

/// Names of operations. A phase that names one, and no outcome, says that it is under way.
pub(super) const OPERATIONS: &str = "bootstrap build cleanup create creation delete deletion deploy failover \
    initial initialization install installation maintenance migration new provision rebuild recovery restart \
    restore rollback rollout setup start startup switchover update upgrade validation";

/// Pairs of words that mean something else together than apart. The lists above have each without its space.
pub(super) const PHRASES: [(&str, &str); 15] = [
    ("back", "off"),
    ("in", "sync"),
    ("in", "use"),
    ("not", "found"),
    ("on", "hold"),
    ("power", "off"),
    ("powered", "off"),
    ("powered", "on"),
    ("rolled", "back"),
    ("rolled", "out"),
    ("scaled", "down"),
    ("setting", "up"),
    ("shut", "down"),
    ("shutting", "down"),
    ("timed", "out"),
];
