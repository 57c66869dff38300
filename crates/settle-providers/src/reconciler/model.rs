//! Tests the real reconciler against a model of a cloud, over many random histories.
//!
//! The cloud shows an operation's target at once, may answer a read with an earlier state, and may fail an
//! operation or lose the response to starting it. Status writes may fail. Between any two steps the spec may
//! be edited, and the run may crash.

use std::{pin::pin, sync::Arc};

use parking_lot::Mutex;
use settle_core::{
    lifecycle::{ClusterPart, ClusterShape, Planner},
    phase::Identity,
};
use settle_io::pauses::MAX_PAUSE;
use settle_kube::KubeconfigOptions;

use async_trait::async_trait;

use super::*;

/// How many histories are tried, each from its own seed.
const HISTORIES: u64 = 10_000;
/// How many steps of a history may have faults. After them, the cluster has to become Ready.
const TROUBLED_STEPS: usize = 120;

/// The sizes of three pools.
type Sizes = [u8; 3];

/// An operation that the model cloud is running.
#[derive(Clone, Copy)]
struct CloudOperation {
    /// Operations are numbered from 1, and the number is the handle.
    number: usize,
    target: Sizes,
    steps_left: u8,
}

/// Everything that outlasts a run: the cloud, the user's spec and the stored status.
#[derive(Default)]
struct World {
    random: fastrand::Rng,
    /// True while faults and edits may happen.
    is_troubled: bool,
    spec: Sizes,
    generation: i64,
    actual: Sizes,
    operation: Option<CloudOperation>,
    /// The numbers of the operations that have failed.
    failed: Vec<usize>,
    /// How many operations have been started.
    started: usize,
    /// The sizes that a lagging replica would answer with. It catches up when it is read.
    lagging: Option<Sizes>,
    status: ClusterStatus,
}

impl World {
    /// Decides at random whether a fault of this likelihood happens now.
    fn chance(&mut self, percent: u8) -> bool {
        self.is_troubled && self.random.u8(..100) < percent
    }

    /// Lets one step of time pass, in which the spec may be edited and the running operation advances.
    fn step(&mut self) {
        if self.chance(4) {
            let pool = self.random.usize(..3);
            self.spec[pool] = self.random.u8(..2);
            self.generation += 1;
        }
        let fails = self.chance(15);
        let Some(operation) = &mut self.operation else { return };
        if operation.steps_left > 0 {
            operation.steps_left -= 1;
            return;
        }
        if fails {
            self.failed.push(operation.number);
        } else {
            self.actual = operation.target;
        }
        self.operation = None;
    }
}

/// The provider, status store and approval of one run. It keeps the spec as it was when the run began.
#[derive(Clone)]
struct Model {
    world: Arc<Mutex<World>>,
    spec: Sizes,
    generation: i64,
}

/// Yields to the test's loop, which lets the world take a step and may crash the run.
async fn next_step() {
    tokio::task::yield_now().await;
}

fn shape(sizes: Sizes) -> ClusterShape {
    let pool = |(index, size): (usize, &u8)| ClusterPart {
        name: index.to_string(),
        settings: [("count".into(), (*size).into())].into(),
        ..ClusterPart::default()
    };
    ClusterShape { pools: sizes.iter().enumerate().map(pool).collect(), ..ClusterShape::default() }
}

#[async_trait]
impl Provider for Model {
    async fn identify(&mut self) -> Result<Identity> {
        Ok(Identity { provider: "model".into(), id: String::new(), place: String::new() })
    }

    async fn observe(&mut self) -> Result<Observation> {
        next_step().await;
        let mut world = self.world.lock();
        let (sizes, busy) = match (world.lagging.take().filter(|_| world.chance(40)), world.operation) {
            (Some(earlier), _) => (earlier, None),
            (None, Some(operation)) => (operation.target, Some("it is busy".into())),
            (None, None) => (world.actual, None),
        };
        Ok(Observation {
            busy,
            ..Observation::of(
                Planner { noun: "pool", immutable: &[] }.plan(&shape(self.spec), &shape(sizes))?,
            )
        })
    }

    async fn start(&mut self, change: &ClusterChange, _: Instant) -> Result<Started> {
        next_step().await;
        let mut world = self.world.lock();
        assert!(world.status.phase() != Phase::Ready, "a change began before the status said so");
        if world.operation.is_some() {
            return Ok(Started::Deferred("it is busy".into()));
        }
        let index: usize = change.targets[0].parse().unwrap();
        let mut target = world.actual;
        target[index] = self.spec[index];
        world.started += 1;
        let steps_left = world.random.u8(..8);
        world.operation = Some(CloudOperation { number: world.started, target, steps_left });
        world.lagging = Some(world.actual);
        Ok(if world.chance(10) {
            Started::Deferred("the answer was lost".into())
        } else {
            Started::Running(world.started.to_string())
        })
    }

    async fn poll(&mut self, handle: &str) -> Result<Progress> {
        next_step().await;
        let number: usize = handle.parse().unwrap();
        let mut world = self.world.lock();
        let is_lost = world.chance(5);
        Ok(match world.operation {
            _ if is_lost => Progress::Ended,
            Some(running) if running.number == number => Progress::Running("running".into()),
            _ if world.failed.contains(&number) => Progress::Failed(Error::failed("it failed")),
            _ => Progress::Ended,
        })
    }

    async fn kubeconfig(&mut self) -> Result<KubeconfigOptions> {
        Ok(KubeconfigOptions::default())
    }

    fn describe_down(&self) -> String {
        String::new()
    }
}

#[async_trait]
impl StatusStore for Model {
    fn generation(&self) -> Option<i64> {
        Some(self.generation)
    }

    async fn load(&self) -> Result<ClusterStatus> {
        Ok(self.world.lock().status.clone())
    }

    /// Stores the status, unless the write is refused at random. A write may also be made and still report
    /// failure.
    async fn store(&mut self, status: &ClusterStatus) -> Result<()> {
        next_step().await;
        let is_refused = self.world.lock().chance(5);
        if !is_refused {
            self.world.lock().status = status.clone();
        }
        next_step().await;
        if is_refused || self.world.lock().chance(5) {
            Err(Error::failed("the status was not stored"))
        } else {
            Ok(())
        }
    }

    async fn erase(&mut self) -> Result<()> {
        Ok(())
    }

    fn how_to_start_over(&self) -> String {
        String::new()
    }
}

#[async_trait]
impl Approval for Model {
    async fn approve(&self, _: String) -> Result<()> {
        Ok(())
    }
}

/// Uses the reconciler as `settle up` does. Without `confirms`, it leaves out the observation after the
/// verdict.
async fn run(mut model: Model, confirms: bool) -> Result<Phase> {
    let approval = model.clone();
    let mut reconciler = Reconciler::open(Box::new(model.clone()), &Reporter::silent()).await?;
    let verdict = async {
        reconciler.begin(&format!("{:?}", model.spec), &mut model).await?;
        loop {
            reconciler.reconcile(&mut model, &approval, Instant::now()).await?;
            reconciler.facts.is_fresh = !confirms;
            if !confirms || reconciler.confirm(&mut model).await? {
                return Ok(());
            }
        }
    };
    let verdict = verdict.await;
    reconciler.conclude(Some(verdict)).await
}

/// Plays one history, and returns false if the status ever said Ready for the present spec while that was
/// untrue.
async fn is_truthful(seed: u64, confirms: bool) -> bool {
    let world = Arc::new(Mutex::new(World {
        random: fastrand::Rng::with_seed(seed),
        spec: [1; 3],
        generation: 1,
        ..World::default()
    }));
    let mut steps = 0;
    loop {
        let (spec, generation) = {
            let world = world.lock();
            (world.spec, world.generation)
        };
        let mut run = pin!(run(Model { world: world.clone(), spec, generation }, confirms));
        loop {
            let has_ended = futures::poll!(&mut run).is_ready();
            tokio::time::advance(MAX_PAUSE).await;
            let mut world = world.lock();
            let says_ready =
                world.status.phase() == Phase::Ready && world.status.observed_generation == world.generation;
            if says_ready && (world.actual != world.spec || world.operation.is_some()) {
                return false;
            }
            steps += 1;
            world.is_troubled = steps < TROUBLED_STEPS;
            if says_ready && !world.is_troubled {
                return true;
            }
            assert!(steps < TROUBLED_STEPS * 3, "history {seed} does not end Ready");
            world.step();
            if has_ended || world.chance(4) {
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_history_is_ready_with_a_change_outstanding_and_each_ends_ready() {
    for seed in 0..HISTORIES {
        assert!(is_truthful(seed, true).await, "history {seed} was Ready too early");
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_final_observation_some_history_is_ready_too_early() {
    for seed in 0..HISTORIES {
        if !is_truthful(seed, false).await {
            return;
        }
    }
    panic!("the model cannot tell whether the guard is there");
}
