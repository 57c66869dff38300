//! A thousand objects, by each tool in turn.

use std::time::Duration;

use settle_testbed::{Fault, Proxy, rounds};

use crate::{
    cost::{Cost, median},
    input::{Input, Tool, Until},
    meter::Meter,
};

/// The others are compared with the first two.
const CONTENDERS: [(Tool, Until); 6] = [
    (Tool::Floor, Until::Applied),
    (Tool::Kubectl, Until::Applied),
    (Tool::Settle, Until::Ready),
    (Tool::Settle, Until::Applied),
    (Tool::Helm, Until::Applied),
    (Tool::Floor, Until::Ready),
];

pub(crate) fn on_loopback() {
    compare(&Meter::new("{}"), &CONTENDERS, 2);
}

pub(crate) fn with_latency() {
    let meter = Meter::new("{}");
    let proxy = Proxy::start(&meter, "proxied", "h2");
    proxy.inject(Fault::Delay(Duration::from_millis(50)));
    meter.use_server_of("proxied");
    compare(&meter, &CONTENDERS[..3], 1);
}

/// Has each contender apply the objects so many `times` to a namespace of its own.
fn compare(meter: &Meter, contenders: &[(Tool, Until)], times: usize) {
    let input = Input::mixed(1000);
    input.write(meter);
    let mut costs = vec![vec![Vec::new(); contenders.len()]; times];
    for round in 0..rounds(3) {
        for (index, &(tool, until)) in contenders.iter().enumerate() {
            let namespace = format!("n{round}-{index}");
            meter.kubectl(&format!("create namespace {namespace}"));
            for runs in &mut costs {
                runs[index].push(input.apply(meter, tool, until, &namespace).unwrap());
            }
        }
    }
    for (run, costs) in ["first", "unchanged"].into_iter().zip(costs) {
        let medians: Vec<Cost> = costs.iter().map(|runs| Cost::median(runs)).collect();
        let (floor, kubectl) = (medians[0], medians[1]);
        for (contender, cost) in contenders.iter().zip(medians) {
            println!(
                "{run:9} {:18} {cost}; time {:.2} of the floor's, {:.3} of kubectl's; memory {:.2} of kubectl's",
                format!("{contender:?}"),
                cost.seconds / floor.seconds,
                cost.seconds / kubectl.seconds,
                cost.megabytes / kubectl.megabytes
            );
        }
    }
}

/// Compares a first apply that records a set, with its inventory and its history, with one that records nothing.
pub(crate) fn cost_of_recording() {
    let meter = Meter::new("{}");
    Input::mixed(1000).write(&meter);
    for wait in ["--no-wait", ""] {
        let mut costs = [Vec::new(), Vec::new()];
        for round in 0..11 {
            // The cluster slows down as it fills, so the two take turns to go first.
            for index in [round % 2, 1 - round % 2] {
                let namespace = format!("n{round}-{index}{wait}");
                meter.kubectl(&format!("create namespace {namespace}"));
                let set = ["", "--name bench --prune"][index];
                costs[index].push(
                    meter.measure(&format!("settle apply -f chart/templates -n {namespace} {set} {wait}")),
                );
            }
        }
        let ratio = median(costs[0].iter().zip(&costs[1]).map(|(plain, set)| set.seconds / plain.seconds));
        let [plain, set] = costs.map(|runs| Cost::median(&runs));
        println!("{wait:9} without a set {plain}; with one {set}; median ratio {ratio:.3}");
    }
}
