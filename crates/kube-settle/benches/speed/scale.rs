//! How costs grow with the number of objects and of pods. Every run gets a fresh cluster.

use settle_testbed::rounds;

use crate::{
    cost::Cost,
    input::{Input, Tool, Until},
    meter::Meter,
};

/// Enough simulated nodes for 5,000 pods.
const MANY_NODES: &str = "{pools: [{name: node, count: 50}]}";

pub(crate) fn objects() {
    growth("objects", "{}", &[1000, 10_000, 50_000], Input::mixed);
}

pub(crate) fn rollout() {
    growth("pods", MANY_NODES, &[500, 5000], Input::pods);
}

pub(crate) fn objects_by_peers() {
    let peers = [(Tool::Floor, Until::Ready), (Tool::Kubectl, Until::Applied), (Tool::Helm, Until::Applied)];
    once_each(&peers, "10000 objects", "{}", &Input::mixed(10_000));
    // Helm is left out, since it takes more than ten minutes.
    once_each(&peers[..2], "50000 objects", "{}", &Input::mixed(50_000));
}

pub(crate) fn rollout_by_peers() {
    let peers = [Tool::Floor, Tool::Kubectl, Tool::Helm].map(|tool| (tool, Until::Ready));
    once_each(&peers, "5000 pods", MANY_NODES, &Input::pods(5000));
}

/// Measures Settle at each size, and compares that with the size before.
fn growth(unit: &str, spec: &str, sizes: &[usize], input: fn(usize) -> Input) {
    let mut smaller: Option<(usize, [Cost; 2])> = None;
    for &size in sizes {
        let input = input(size);
        let trials: Vec<[Cost; 2]> = (0..rounds(3))
            .map(|_| first_and_unchanged(spec, &input, Tool::Settle, Until::Ready).unwrap())
            .collect();
        let costs = [0, 1].map(|run| Cost::median(&Vec::from_iter(trials.iter().map(|costs| costs[run]))));
        for (run, name) in ["first", "unchanged"].into_iter().enumerate() {
            let cost = costs[run];
            print!("{size:5} {unit}, {name:9} {cost}; CPU {:.3} of the server's", cost.cpu / cost.server_cpu);
            if let Some((smaller_size, smaller)) = smaller {
                let (time, cpu) = (cost.seconds / smaller[run].seconds, cost.cpu / smaller[run].cpu);
                print!(
                    "; {} times the {unit} take {time:.1} times the time and {cpu:.1} times the CPU",
                    size / smaller_size
                );
            }
            println!();
        }
        smaller = Some((size, costs));
    }
}

/// These runs take minutes, so each is made only once.
fn once_each(contenders: &[(Tool, Until)], what: &str, spec: &str, input: &Input) {
    for &(tool, until) in contenders {
        match first_and_unchanged(spec, input, tool, until) {
            Ok([first, unchanged]) => {
                println!("{what}, {tool:?}, {until:?}: first {first}; unchanged {unchanged}")
            }
            Err(error) => println!("{what}, {tool:?} fails: {error}"),
        }
    }
}

fn first_and_unchanged(spec: &str, input: &Input, tool: Tool, until: Until) -> Result<[Cost; 2], String> {
    let meter = Meter::new(spec);
    input.write(&meter);
    Ok([input.apply(&meter, tool, until, "default")?, input.apply(&meter, tool, until, "default")?])
}
