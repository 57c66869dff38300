//! The public API of `kube_settle`. Most of this file is checked by the compiler alone: it stops compiling if an
//! item goes or changes its type. The closures are never called, and only give names to values of each type.
//!
//! Items marked `#[doc(hidden)]` are not part of the API, and are not named here.

use std::{
    collections::BTreeMap,
    fmt::{Debug, Display},
    hash::Hash,
    panic::{RefUnwindSafe, UnwindSafe},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use kube_settle::{
    Action, Apply, Cause, ChainLink, Class, Condition, Converge, Error, Event, GroupKind, Location, ObjectId,
    Phase, Problem, Readiness, State, StepState, Summary, Wait,
};
use serde_json::{Value, json};

const TEN_MINUTES: Duration = Duration::from_secs(600);

#[test]
fn the_functions_keep_their_signatures() {
    fn is_run(_: impl Future<Output = Result<Summary, Error>> + Send) {}

    /// The callback has these bounds and no others, so a function that asks for more does not compile.
    fn call_each<F: Fn(&Event) + Send + Sync + 'static>(callback: fn() -> F) {
        let _ = |request: &Apply| is_run(kube_settle::apply(request, callback()));
        let _ = |request: &Converge| is_run(kube_settle::converge(request, callback()));
        let _ = |request: &Wait| is_run(kube_settle::wait(request, callback()));
        let _ = |request: &Wait| is_run(kube_settle::status(request, callback()));
    }

    call_each(|| |_: &Event| {});
}

#[test]
fn the_methods_keep_their_signatures() {
    fn new_apply(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Apply {
        Apply::new(paths)
    }
    fn new_converge(
        file: impl Into<PathBuf>,
        home: impl Into<PathBuf>,
        cache: impl Into<PathBuf>,
    ) -> Converge {
        Converge::new(file, home, cache)
    }
    fn new_wait(targets: impl IntoIterator<Item = impl Into<String>>) -> Wait {
        Wait::new(targets)
    }
    fn new_group_kind(group: impl Into<String>, kind: impl Into<String>) -> GroupKind {
        GroupKind::new(group, kind)
    }

    new_apply(["manifests"]);
    new_converge("settle.yaml", "home", "cache");
    new_wait(["deployment/web"]);
    new_group_kind("apps", "Deployment");
    let _: fn(&str, &str, &str, &str) -> ObjectId = ObjectId::new;
    let _: fn(Class) -> u8 = Class::exit_code;
    let _: fn(State) -> bool = State::passes;
}

#[test]
fn the_requests_keep_their_fields() {
    let _ = |value: Apply| {
        let _: Vec<PathBuf> = value.paths;
        let _: bool = value.recursive;
        let _: Vec<PathBuf> = value.kustomizations;
        let _: Option<PathBuf> = value.cache;
        let _: Option<String> = value.mirror;
        let _: Option<String> = value.name;
        let _: Option<String> = value.namespace;
        let _: bool = value.prune;
        let _: bool = value.delete_data;
        let _: bool = value.adopt;
        let _: bool = value.wait;
        let _: Readiness = value.readiness;
        let _: Duration = value.timeout;
        let _: Option<PathBuf> = value.kubeconfig;
        let _: Option<String> = value.context;
    };
    let _ = |value: Converge| {
        let _: PathBuf = value.file;
        let _: PathBuf = value.home;
        let _: PathBuf = value.cache;
        let _: Option<String> = value.mirror;
        let _: PathBuf = value.program;
        let _: BTreeMap<String, String> = value.variables;
        let _: Option<String> = value.environment;
        let _: bool = value.locked;
        let _: Vec<String> = value.only;
        let _: bool = value.yes;
        let _: bool = value.delete_data;
        let _: bool = value.adopt;
        let _: bool = value.restart_missed;
        let _: bool = value.wait;
        let _: Readiness = value.readiness;
        let _: Option<Duration> = value.timeout;
        let _: Option<PathBuf> = value.kubeconfig;
        let _: Option<String> = value.context;
    };
    let _ = |value: Wait| {
        let _: Vec<String> = value.targets;
        let _: Option<String> = value.selector;
        let _: bool = value.all_namespaces;
        let _: Vec<PathBuf> = value.paths;
        let _: bool = value.recursive;
        let _: Vec<PathBuf> = value.kustomizations;
        let _: Option<PathBuf> = value.cache;
        let _: Option<String> = value.mirror;
        let _: Vec<String> = value.conditions;
        let _: Readiness = value.readiness;
        let _: Option<String> = value.namespace;
        let _: Duration = value.timeout;
        let _: Option<PathBuf> = value.kubeconfig;
        let _: Option<String> = value.context;
    };
    let _ = |value: Readiness| {
        let _: Option<Duration> = value.stable_for;
        let _: Option<usize> = value.nodes;
        let _: Option<usize> = value.control_planes;
        let _: Option<usize> = value.api_servers;
        let _: bool = value.strict;
        let _: Vec<PathBuf> = value.rules;
        let _: bool = value.no_rule_pack;
        let _: Vec<String> = value.waive;
        let _: Vec<String> = value.skip_webhooks;
        let _: bool = value.rehearse;
        let _: Option<PathBuf> = value.diagnostics;
    };
}

#[test]
fn the_results_keep_their_fields() {
    let _ = |value: Summary| {
        let _: bool = value.ok;
        let _: usize = value.created;
        let _: usize = value.updated;
        let _: usize = value.unchanged;
        let _: usize = value.deleted;
        let _: Option<Phase> = value.phase;
        let _: bool = value.simulated;
    };
    let _ = |value: Error| {
        let _: Class = value.class;
        let _: String = value.message;
        let _: Option<Box<Location>> = value.location;
        let _: Vec<String> = value.details;
        let _: Vec<Problem> = value.problems;
        let _: Option<String> = value.hint;
    };
    let _ = |value: Problem| {
        let _: ObjectId = value.object;
        let _: Option<Location> = value.location;
        let _: String = value.reason;
        let _: Vec<Cause> = value.causes;
        let _: Vec<ObjectId> = value.held_back;
    };
    let _ = |value: Cause| {
        let _: ObjectId = value.object;
        let _: String = value.reason;
        let _: Vec<String> = value.log;
    };
    let _ = |value: Location| {
        let _: Arc<str> = value.file;
        let _: usize = value.line;
    };
    let _ = |value: Condition| {
        let _: String = value.r#type;
        let _: String = value.status;
        let _: Phase = value.reason;
        let _: String = value.message;
        let _: i64 = value.observed_generation;
        let _: String = value.last_transition_time;
    };
    // Programs may build these two themselves, so even a new field would break them.
    let _ = |group: String, kind: String| GroupKind { group, kind };
    let _ = |kind: GroupKind, namespace: String, name: String| ObjectId { kind, namespace, name };
}

#[test]
fn the_events_keep_their_variants() {
    let _ = |event: Event| match event {
        Event::Note { message, .. } => {
            let _: String = message;
        }
        Event::Warning { message, .. } => {
            let _: String = message;
        }
        Event::Download { name, received, total, .. } => {
            let _: String = name;
            let _: u64 = received;
            let _: u64 = total;
        }
        Event::Planned { objects, .. } => {
            let _: usize = objects;
        }
        Event::Object { object, action, reason, .. } => {
            let _: ObjectId = object;
            let _: Action = action;
            let _: String = reason;
        }
        Event::Verdict { object, verdict, reason, simulated, .. } => {
            let _: ObjectId = object;
            let _: State = verdict;
            let _: String = reason;
            let _: bool = simulated;
        }
        Event::Diagnosis { object, causes, .. } => {
            let _: ObjectId = object;
            let _: Vec<Cause> = causes;
        }
        Event::Deselected { object, .. } => {
            let _: ObjectId = object;
        }
        Event::Cluster { verdict, reason, simulated, .. } => {
            let _: State = verdict;
            let _: String = reason;
            let _: bool = simulated;
        }
        Event::Phase { phase, observed_generation, conditions, changes, operation, .. } => {
            let _: Phase = phase;
            let _: i64 = observed_generation;
            let _: Vec<Condition> = conditions;
            let _: Vec<String> = changes;
            let _: Option<String> = operation;
        }
        Event::Step { host, step, state, reason, .. } => {
            let _: String = host;
            let _: String = step;
            let _: StepState = state;
            let _: String = reason;
        }
        Event::Api { available, reason, .. } => {
            let _: bool = available;
            let _: String = reason;
        }
        Event::Chain { links, .. } => {
            for ChainLink { object, seconds, .. } in links {
                let _: ObjectId = object;
                let _: f64 = seconds;
            }
        }
        Event::Recorded { revision, .. } => {
            let _: u64 = revision;
        }
        _ => {}
    };
    let _: fn(Error) -> Event = Event::Error;
    let _: fn(Summary) -> Event = Event::Summary;
}

#[test]
fn the_enums_keep_their_variants_and_their_names_in_json() {
    let actions = [Action::Created, Action::Updated, Action::Unchanged, Action::Deleted, Action::Kept];
    assert_eq!(json!(actions), json!(["created", "updated", "unchanged", "deleted", "kept"]));

    let classes = [Class::Failed, Class::Input, Class::NotReady];
    assert_eq!(json!(classes), json!(["failed", "input", "notReady"]));

    let phases = [
        Phase::Pending,
        Phase::Creating,
        Phase::Updating,
        Phase::Ready,
        Phase::Degraded,
        Phase::Failed,
        Phase::Deleting,
    ];
    assert_eq!(
        json!(phases),
        json!(["Pending", "Creating", "Updating", "Ready", "Degraded", "Failed", "Deleting"])
    );

    let states = [State::Ready, State::Pending, State::Failed, State::Unverified];
    assert_eq!(json!(states), json!(["ready", "pending", "failed", "unverified"]));

    let steps =
        [StepState::Waiting, StepState::Running, StepState::Done, StepState::Skipped, StepState::Failed];
    assert_eq!(json!(steps), json!(["waiting", "running", "done", "skipped", "failed"]));

    assert_eq!(classes.map(Class::exit_code), [1, 2, 3]);
    assert_eq!(states.map(State::passes), [true, false, false, true]);
    assert_eq!(states.map(|state| state.to_string()), ["ready", "pending", "failed", "unverified"]);
}

#[test]
fn the_types_keep_their_traits() {
    fn is_request<T: Debug + Clone + Send + Sync + Unpin + 'static>() {}
    fn is_data<T: Debug + Clone + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static>() {}
    fn is_plain_enum<T: Copy + Eq>() {}
    fn is_key<T: Hash + Ord>() {}
    fn is_eq<T: Eq>() {}
    fn is_partial_eq<T: PartialEq>() {}
    fn is_default<T: Default>() {}
    fn is_display<T: Display>() {}
    fn is_error<T: std::error::Error>() {}

    is_request::<Apply>();
    is_request::<Converge>();
    is_request::<Wait>();
    is_data::<Action>();
    is_data::<Cause>();
    is_data::<Class>();
    is_data::<Condition>();
    is_data::<Error>();
    is_data::<Event>();
    is_data::<GroupKind>();
    is_data::<Location>();
    is_data::<ObjectId>();
    is_data::<Phase>();
    is_data::<Problem>();
    is_data::<Readiness>();
    is_data::<State>();
    is_data::<StepState>();
    is_data::<Summary>();
    is_plain_enum::<Action>();
    is_plain_enum::<Class>();
    is_plain_enum::<Phase>();
    is_plain_enum::<State>();
    is_plain_enum::<StepState>();
    is_key::<GroupKind>();
    is_key::<ObjectId>();
    is_eq::<Cause>();
    is_eq::<Location>();
    is_partial_eq::<Condition>();
    is_default::<Phase>();
    is_default::<Readiness>();
    is_display::<GroupKind>();
    is_display::<Location>();
    is_display::<ObjectId>();
    is_display::<State>();
    is_error::<Error>();
}

#[test]
fn the_types_keep_serialize_and_deserialize() {
    let _: fn(Action) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(Cause) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(Class) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(Condition) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(Error) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(Event) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(GroupKind) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(Location) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(ObjectId) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(Phase) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(Problem) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(State) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(StepState) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(Summary) -> serde_json::Result<Value> = serde_json::to_value;
    let _: fn(Value) -> serde_json::Result<Condition> = serde_json::from_value;
    let _: fn(Value) -> serde_json::Result<Phase> = serde_json::from_value;
}

#[test]
fn identities_are_shown_as_before() {
    assert_eq!(GroupKind::new("", "Pod").to_string(), "Pod");
    assert_eq!(GroupKind::new("apps", "Deployment").to_string(), "Deployment.apps");
    assert_eq!(ObjectId::new("", "Node", "", "one").to_string(), "node/one");
    assert_eq!(ObjectId::new("apps", "Deployment", "shop", "web").to_string(), "deployment/web in shop");
}

#[test]
fn new_requests_keep_their_defaults() {
    let apply = Apply::new(["manifests"]);
    assert_eq!(apply.paths, [Path::new("manifests")]);
    assert_eq!(apply.timeout, TEN_MINUTES);
    assert_eq!(apply.name, None);
    assert!(apply.wait);
    assert_eq!([apply.recursive, apply.prune, apply.delete_data, apply.adopt], [false; 4]);

    let converge = Converge::new("settle.yaml", "home", "cache");
    assert_eq!(converge.file, Path::new("settle.yaml"));
    assert_eq!(converge.home, Path::new("home"));
    assert_eq!(converge.cache, Path::new("cache"));
    assert_eq!(converge.program, Path::new("settle"));
    assert_eq!(converge.timeout, None);
    assert!(converge.wait);
    assert_eq!([converge.yes, converge.delete_data, converge.adopt, converge.restart_missed], [false; 4]);

    let wait = Wait::new(["deployment/web"]);
    assert_eq!(wait.targets, ["deployment/web"]);
    assert_eq!(wait.timeout, TEN_MINUTES);
    assert_eq!([wait.all_namespaces, wait.recursive], [false; 2]);

    let readiness = Readiness::default();
    assert_eq!(readiness.stable_for, None);
    assert_eq!([readiness.strict, readiness.no_rule_pack, readiness.rehearse], [false; 3]);
    assert_eq!(Phase::default(), Phase::Pending);
}
