//! Keeps two runs on one set apart.
//!
//! The holder renews a Lease, and may write only while its last renewal is recent. So an outage pauses
//! its writes, and afterwards a compare-and-swap shows whether another run has held the Lease meanwhile.

use std::time::Duration;

use serde_json::{Value, json};
use settle_core::{Error, Json, ObjectId, Result, timestamps};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    ApiError, Client, Health, Resource,
    retry::{self, RetryClass},
};

/// How long a holder that does not renew keeps the Lease.
const DURATION: Duration = Duration::from_secs(15);
/// For how much of that it goes on writing. The rest is for writes under way to land.
const WRITING: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(250);
/// Where the holder runs, and its process id there.
const PROCESS: &str = "kubesettle.dev/process";

/// Hears who holds the Lease, each time that this changes.
type OnWait<'a> = &'a (dyn Fn(&str) + Sync);

fn leases() -> Resource {
    Resource::v1(("coordination.k8s.io", "Lease"))
}

pub struct Lease {
    holder: Holder,
    keeper: JoinSet<Error>,
    latest: watch::Receiver<Value>,
}

#[derive(Clone)]
struct Holder {
    client: Client,
    fence: watch::Sender<Option<Instant>>,
    /// The parent of the set, whose name and namespace the Lease shares.
    parent: ObjectId,
    identity: String,
}

impl Lease {
    /// Waits until no other run holds it. From then on, `client` writes only while it is held.
    pub async fn acquire(client: &Client, parent: &ObjectId, on_wait: OnWait<'_>) -> Result<Self> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let identity =
            format!("settle on {host}, process {}, run {:08x}", std::process::id(), fastrand::u32(..));
        let holder = Holder {
            client: client.unfenced(),
            fence: client.fence.clone(),
            parent: parent.clone(),
            identity,
        };
        let lease = holder.acquire(on_wait).await.map_err(|error| {
            error.while_trying_to(&format!("take the lease {} in {}", parent.name, parent.namespace))
        })?;
        let (sender, latest) = watch::channel(lease);
        let mut keeper = JoinSet::new();
        keeper.spawn(holder.clone().keep(sender));
        Ok(Self { holder, keeper, latest })
    }

    /// Returns only if another run has taken it. Safe to cancel.
    pub async fn lost(&mut self) -> Error {
        match self.keeper.join_next().await {
            Some(Ok(error)) => error,
            _ => std::future::pending().await,
        }
    }

    pub async fn release(mut self) {
        self.keeper.shutdown().await;
        let (Holder { client, fence, .. }, mut lease) = (&self.holder, self.latest.borrow().clone());
        fence.send_replace(None);
        // A renewal that was cut off may have landed.
        while self.holder.holds(&lease) {
            let this_state =
                json!({"uid": lease.uid(), "resourceVersion": lease["metadata"]["resourceVersion"]});
            if client.delete_if(&leases(), &lease, this_state, None).await.map_err(|error| error.code())
                != Err(Some(409))
            {
                return;
            }
            lease = self.holder.read().await.ok().flatten().unwrap_or_default();
        }
    }
}

impl Holder {
    fn holds(&self, lease: &Value) -> bool {
        lease["spec"]["holderIdentity"] == *self.identity
    }

    async fn read(&self) -> Result<Option<Value>, ApiError> {
        self.client.get(&leases(), &self.parent.namespace, &self.parent.name).await
    }

    /// Creates the Lease, or replaces this very state of it.
    async fn claim(&self, earlier: Option<&Value>) -> Result<Value, ApiError> {
        let sent = Instant::now();
        let mut lease = json!({
            "apiVersion": leases().api_version(),
            "kind": "Lease",
            "metadata": {"name": self.parent.name, "namespace": self.parent.namespace, "annotations": {PROCESS: this_process()}},
            "spec": {"holderIdentity": self.identity, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": format!("{:.6}", self.client.now())},
        });
        let written = match earlier {
            None => self.client.create(&leases(), &lease).await,
            Some(earlier) => {
                lease["metadata"]["resourceVersion"] = earlier["metadata"]["resourceVersion"].clone();
                self.client.patch(&leases(), earlier, lease).await
            }
        };
        let written = written?;
        self.fence.send_replace(Some(sent + WRITING));
        Ok(written.object)
    }

    async fn acquire(&self, on_wait: OnWait<'_>) -> Result<Value, ApiError> {
        // The state that was last seen, and since when it has stood still.
        let mut seen: Option<(Value, Instant)> = None;
        let mut to_replace = None;
        loop {
            match self.claim(to_replace.as_ref()).await {
                Err(error)
                    if error.code() == Some(409) || (error.code() == Some(404) && to_replace.is_some()) => {}
                claimed => return claimed,
            }
            to_replace = loop {
                let Some(lease) = self.read().await? else { break None };
                let holder = lease["spec"]["holderIdentity"].text();
                let stamp_age = lease["spec"]["renewTime"]
                    .time()
                    .map(|time| timestamps::age(time, self.client.now()))
                    .unwrap_or_default();
                let since = match &seen {
                    None => Instant::now().checked_sub(stamp_age).unwrap_or_else(Instant::now),
                    // The holder could not renew during an outage either.
                    Some((earlier, since))
                        if *earlier == lease
                            && *self.client.health().borrow() == Health::Ready
                            && self.client.last_outage_age() > since.elapsed() =>
                    {
                        *since
                    }
                    Some(_) => Instant::now(),
                };
                if self.holds(&lease)
                    || holder.is_empty()
                    || since.elapsed() > DURATION
                    || has_died_here(&lease)
                {
                    break Some(lease);
                }
                if seen.as_ref().is_none_or(|(earlier, _)| earlier["spec"]["holderIdentity"] != holder) {
                    on_wait(holder);
                }
                seen = Some((lease, since));
                sleep(POLL).await;
            };
        }
    }

    async fn keep(self, latest: watch::Sender<Value>) -> Error {
        let mut pause = RENEWAL;
        loop {
            sleep(pause).await;
            let (earlier, sent) = (latest.borrow().clone(), Instant::now());
            let renewal = match self.claim(Some(&earlier)).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) => {
                    self.read().await.map(|lease| (lease.unwrap_or_default(), Duration::ZERO))
                }
                renewed => renewed.map(|lease| (lease, RENEWAL.saturating_sub(sent.elapsed()))),
            };
            match renewal {
                Ok((lease, _)) if !self.holds(&lease) => {
                    self.fence.send_replace(Some(Instant::now()));
                    latest.send_replace(Value::Null);
                    let other = lease["spec"]["holderIdentity"].as_str().unwrap_or("another run");
                    return Error::failed(format!(
                        "lost the lease {} to {other}, and stopped writing",
                        self.parent.name
                    ))
                    .hint("running it again is safe");
                }
                Ok((lease, next)) => {
                    latest.send_replace(lease);
                    pause = next;
                }
                Err(error)
                    if retry::classify(&error) == RetryClass::WebhookDown
                        || self.fence.borrow().map_or(Duration::ZERO, |until| until.elapsed())
                            < retry::grace_period(&error) =>
                {
                    pause = POLL
                }
                Err(error) => return error.while_trying_to("renew the lease"),
            }
        }
    }
}

/// Tells this process apart from those of other machines, boots and containers.
fn this_machine() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot.trim(), std::fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

fn this_process() -> String {
    this_machine().map(|machine| format!("{machine} {}", std::process::id())).unwrap_or_default()
}

/// A holder that ran on this machine need not be waited out.
fn has_died_here(lease: &Value) -> bool {
    let (machine, id) =
        lease.annotation(PROCESS).and_then(|process| process.rsplit_once(' ')).unwrap_or_default();
    let id = id.parse::<u32>().ok().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?));
    this_machine().as_deref() == Some(machine)
        && id.is_some_and(|id| rustix::process::test_kill_process(id) == Err(rustix::io::Errno::SRCH))
}
