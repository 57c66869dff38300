use jiff::Timestamp;
use serde_json::{Value, json};
use settle_core::kinds;
use settle_kube::{
    Discovery, Health, ListQuery, Resource,
    cache::{StoreId, StoreUpdate, Stores},
};
use tokio::time::Instant;

use super::{ClusterView, Dependents, Environment};

fn pods() -> ListQuery {
    Resource::v1(kinds::POD).in_namespace("shop")
}

fn pod(name: &str, labels: Value) -> Value {
    json!({"metadata": {"name": name, "namespace": "shop", "labels": labels}})
}

/// Returns a view that has listed three pods. They are of one release, and two are of one app.
fn view() -> (ClusterView, StoreId) {
    let now = Instant::now();
    let environment = Environment { now, server_time: Timestamp::UNIX_EPOCH, health: Health::Ready };
    let mut view = ClusterView::new(environment, Discovery::default(), Stores::default(), false);
    let store = view.stores.watch(pods());
    let items = [("web-1", "web"), ("web-2", "web"), ("db-1", "db")]
        .map(|(name, app)| pod(name, json!({"a-release": "shop", "app": app})).into());
    view.apply(vec![(
        store,
        StoreUpdate::Listed { items: items.into(), version: "1".into(), requested_at: now },
    )]);
    (view, store)
}

fn selected(view: &ClusterView, selector: &Value) -> Vec<String> {
    view.select(pods(), selector).unwrap().unwrap().keys.into_iter().map(|(_, name)| name.clone()).collect()
}

#[test]
fn a_selection_follows_changes_deletions_and_new_lists() {
    let (mut view, store) = view();
    let web = json!({"matchLabels": {"a-release": "shop", "app": "web"}});
    let not_web = json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]});
    assert_eq!(selected(&view, &web), ["web-1", "web-2"]);
    assert_eq!(selected(&view, &not_web), ["db-1"]);

    view.apply(vec![
        (store, StoreUpdate::Changed(pod("web-1", json!({"a-release": "shop"})))),
        (store, StoreUpdate::Changed(pod("other-release", json!({"app": "web"})))),
        (store, StoreUpdate::Deleted(pod("db-1", json!({"app": "db"})))),
    ]);
    assert_eq!(selected(&view, &web), ["web-2"]);
    assert_eq!(selected(&view, &not_web), ["web-1"]);

    let items = vec![pod("web-3", web["matchLabels"].clone()).into()];
    view.apply(vec![(store, StoreUpdate::Listed { items, version: "9".into(), requested_at: view.now() })]);
    assert_eq!(selected(&view, &web), ["web-3"]);
}

#[test]
fn a_change_to_a_pod_wakes_only_the_readers_that_could_select_it() {
    let woken_by = |update: StoreUpdate| {
        let (mut view, store) = view();
        let mut dependents = Dependents::default();
        for app in ["web", "db", "new"] {
            selected(&view, &json!({"matchLabels": {"a-release": "shop", "app": app}}));
            dependents.record(&app, view.take_reads());
        }
        Vec::from_iter(dependents.take_readers_of(&view.apply(vec![(store, update)]).changed))
    };
    let change = |name, app| StoreUpdate::Changed(pod(name, json!({"a-release": "shop", "app": app})));
    assert_eq!(woken_by(change("web-1", "web")), ["web"]);
    assert_eq!(woken_by(change("new-1", "new")), ["new"]);
    assert_eq!(woken_by(change("web-1", "db")), ["db", "web"]);
    assert_eq!(woken_by(StoreUpdate::Deleted(pod("db-1", json!({})))), ["db"]);
    let list = StoreUpdate::Listed { items: Vec::new(), version: "9".into(), requested_at: Instant::now() };
    assert_eq!(woken_by(list), ["db", "new", "web"]);
}
