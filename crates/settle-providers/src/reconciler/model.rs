//! The real driver against a model cloud, over seeded histories.
//!
//! The cloud shows an operation's target at once, may answer a read with an earlier state, and may fail an
//! operation or lose the answer to starting it. Status writes may fail. Between any two steps the spec may be
//! edited, and the run may crash.

use std::{pin::pin, sync::Arc};

use parking_lot::Mutex;
use settle_core::{
    lifecycle::{Part, Planner, Shape},
    phase::Identity,
};
use settle_io::pauses::MAX_PAUSE;
use settle_kube::KubeconfigOptions;

use super::*;

const HISTORIES: u64 = 10_000;
const TROUBLED_STEPS: usize = 120;

/// The sizes of three pools.
type Sizes = [u8; 3];

#[derive(Default)]
struct World {
    random: fastrand::Rng,
    is_troubled: bool,
    spec: Sizes,
    generation: i64,
    actual: Sizes,
    /// Its number, its target, and the steps that it still takes.
    operation: Option<(usize, Sizes, u8)>,
    failed: Vec<usize>,
    started: usize,
    /// What a lagging replica would answer. It catches up when it is read.
    lagging: Option<Sizes>,
    status: ClusterStatus,
}

impl World {
    fn chance(&mut self, percent: u8) -> bool {
        self.is_troubled && self.random.u8(..100) < percent
    }

    fn step(&mut self) {
        if self.chance(4) {
            let pool = self.random.usize(..3);
            self.spec[pool] = self.random.u8(..2);
            self.generation += 1;
        }
        let fails = self.chance(15);
        match self.operation {
            Some((number, _, 0)) if fails => {
                self.failed.push(number);
                self.operation = None;
            }
            Some((_, target, 0)) => (self.actual, self.operation) = (target, None),
            Some((number, target, steps)) => self.operation = Some((number, target, steps - 1)),
            None => {}
        }
    }
}

/// What one run has of the world: the spec as it was when it began.
#[derive(Clone)]
struct Model {
    world: Arc<Mutex<World>>,
    spec: Sizes,
    generation: i64,
}

async fn next_step() {
    tokio::task::yield_now().await;
}

fn shape(sizes: Sizes) -> Shape {
    let pool = |(index, size): (usize, &u8)| Part {
        name: index.to_string(),
        settings: [("count".into(), (*size).into())].into(),
        ..Part::default()
    };
    Shape { pools: sizes.iter().enumerate().map(pool).collect(), ..Shape::default() }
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
            (None, Some((_, target, _))) => (target, Some("it is busy".into())),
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
        let (mut target, index) = (world.actual, change.targets[0].parse::<usize>().unwrap());
        target[index] = self.spec[index];
        world.started += 1;
        (world.operation, world.lagging) =
            (Some((world.started, target, world.random.u8(..8))), Some(world.actual));
        Ok(if world.chance(10) {
            Started::Deferred("the answer was lost".into())
        } else {
            Started::Running(world.started.to_string())
        })
    }

    async fn poll(&mut self, handle: &str) -> Result<Progress> {
        next_step().await;
        let (mut world, number) = (self.world.lock(), handle.parse().unwrap());
        let is_lost = world.chance(5);
        Ok(match world.operation {
            _ if is_lost => Progress::Ended,
            Some((running, ..)) if running == number => Progress::Running("running".into()),
            _ if world.failed.contains(&number) => Progress::Failed(Error::failed("it failed")),
            _ => Progress::Ended,
        })
    }

    async fn access(&mut self) -> Result<KubeconfigOptions> {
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

    /// A write may be refused, or be made and have its answer lost.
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
    async fn to(&self, _: String) -> Result<()> {
        Ok(())
    }
}

/// As `converge` uses the driver. Without the guard, the verdict is not followed by an observation.
async fn run(mut model: Model, has_guard: bool) -> Result<Phase> {
    let (approval, mut reconciler) =
        (model.clone(), Reconciler::open(Box::new(model.clone()), &Reporter::silent()).await?);
    let verdict = async {
        reconciler.begin(&format!("{:?}", model.spec), &mut model).await?;
        loop {
            reconciler.reconcile(&mut model, &approval, Instant::now()).await?;
            reconciler.facts.is_fresh = !has_guard;
            if !has_guard || reconciler.confirm(&mut model).await? {
                return Ok(());
            }
        }
    };
    let verdict = verdict.await;
    reconciler.conclude(Some(verdict)).await
}

/// Whether the status said Ready for the present spec only while that was true.
async fn is_truthful(seed: u64, has_guard: bool) -> bool {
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
        let mut run = pin!(run(Model { world: world.clone(), spec, generation }, has_guard));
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
async fn without_the_fresh_observation_some_history_is() {
    for seed in 0..HISTORIES {
        if !is_truthful(seed, false).await {
            return;
        }
    }
    panic!("the model cannot tell whether the guard is there");
}
