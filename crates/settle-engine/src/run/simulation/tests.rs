use std::{
    sync::{Arc, Mutex},
    thread,
};

use serde_json::json;
use settle_core::{
    event::{Event, Reporter},
    kinds,
};
use settle_kube::cache::StoreId;

use super::{
    cluster::{Cluster, pod_of},
    world::{Ending, World, deployment, setup},
};

const SEEDS: u64 = 10_000;

#[test]
fn success_is_never_reported_while_the_cluster_is_not_ready() {
    let threads = thread::available_parallelism().unwrap().get();
    let endings: Vec<(u64, Ending)> = thread::scope(|scope| {
        let play = |first: u64| {
            (first..SEEDS).step_by(threads).map(|seed| (seed, World::random(seed).play())).collect::<Vec<_>>()
        };
        let workers: Vec<_> = (0..threads as u64).map(|first| scope.spawn(move || play(first))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });

    let wrong: Vec<_> = endings
        .iter()
        .filter(|(_, ending)| !matches!(ending, Ending::Ready | Ending::RightlyFailed))
        .collect();
    assert!(
        wrong.is_empty(),
        "{} seeds ended wrongly, such as {:?}",
        wrong.len(),
        &wrong[..wrong.len().min(5)]
    );
    // Both right endings must be common, or the faults are too harsh or too mild to show anything.
    let ready = endings.iter().filter(|(_, ending)| *ending == Ending::Ready).count();
    assert!((5000..9500).contains(&ready), "{ready} of {SEEDS} runs ended ready");
}

#[test]
fn a_run_that_trusts_a_dead_watch_is_caught() {
    let is_caught = |seed| {
        let mut world = World::random(seed);
        world.network.hides_breaks = true;
        matches!(world.play(), Ending::FalselyReady(_))
    };
    assert!((0..1000).any(is_caught));
}

#[test]
fn a_pod_event_re_evaluates_only_the_workload_that_it_bears_on() {
    // With this many workloads, the last ones share one watch on all the pods of their namespace.
    let manifests: Vec<_> = (0..20).map(|index| deployment(&format!("app-{index}"), "new")).collect();
    let verdicts = Arc::new(Mutex::new(Vec::new()));
    let sink = verdicts.clone();
    let reporter = Reporter::new(move |event| {
        if let Event::Verdict { object, .. } = event {
            sink.lock().unwrap().push(object.name.clone());
        }
    });
    let mut world = World::new(setup(&manifests), manifests, Cluster::default(), &reporter);
    assert_eq!(world.play_with_faults_for(0), Ending::Ready);
    verdicts.lock().unwrap().clear();

    // Every workload becomes unready in the cache without an event, so each evaluation now shows as a new verdict.
    let view = &mut world.run.evaluator.view;
    let query = view
        .stores
        .iter()
        .map(|store| store.query())
        .find(|query| query.resource.kind.pair() == kinds::DEPLOYMENT);
    let store: StoreId = view.stores.watch(query.unwrap().clone());
    for name in world.cluster.names() {
        world.cluster.set_status(&name, false);
    }
    for change in world.cluster.changes.drain(..).filter(|change| change.object["kind"] == "Deployment") {
        view.stores.record_write(store, change.object, view.environment.now);
    }

    for index in 0..20 {
        let mut pod = pod_of(&format!("app-{index}"), true);
        if index == 19 {
            pod["status"] = json!({"phase": "Running", "containerStatuses": [{"state": {"terminated": {"exitCode": 1}}}]});
        }
        world.cluster.put(pod);
    }
    world.network.pick_up_changes(&mut world.cluster);
    let input = world.network.deliver_all();
    world.feed(input);
    assert_eq!(*verdicts.lock().unwrap(), ["app-19"]);
}
