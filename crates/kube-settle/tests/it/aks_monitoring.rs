//! Container Insights on AKS, against the double.

use serde_json::{Value, json};

use crate::aks::Cloud;

fn workspace(name: &str) -> String {
    format!("/subscriptions/s/resourceGroups/logs/providers/Microsoft.OperationalInsights/workspaces/{name}")
}

fn monitor_to(cloud: &Cloud, name: &str) {
    cloud.file(&format!("monitoringWorkspace: {}", workspace(name)), "pools: [{name: system}]");
}

fn destinations(cloud: &Cloud) -> Vec<String> {
    let resources = &cloud.azure.state().resources;
    resources.monitor.destinations(&resources.cluster).into_iter().map(Into::into).collect()
}

/// Runs `up`, and checks that it gives this warning and writes nothing to Azure.
#[track_caller]
fn assert_only_warns(cloud: &Cloud, warning: &str) {
    let writes = cloud.azure.state().writes();
    assert_eq!(cloud.settle("up").exits(0).stderr.matches(warning).count(), 1);
    assert_eq!(cloud.azure.state().writes(), writes);
}

#[test]
fn data_flows_through_a_rule_that_follows_the_file_and_goes_with_the_cluster() {
    let cloud = Cloud::new(true);
    monitor_to(&cloud, "first");
    cloud.settle("plan").exits(0).says("add the data collection rule");
    cloud.azure.state().faults = [("PUT ContainerInsightsExtension", 503, Value::Null)].into();
    cloud.settle("up").exits(0);
    assert_eq!(destinations(&cloud), [workspace("first")]);

    cloud.azure.state().resources.monitor.associations.clear();
    cloud.settle("status").exits(3).says("add the data collection rule");
    monitor_to(&cloud, "second");
    cloud.settle("up").exits(0);
    assert_eq!(destinations(&cloud), [workspace("second")]);

    cloud.settle("down --yes").exits(0);
    let resources = &cloud.azure.state().resources;
    assert!(resources.monitor.rules.is_empty() && resources.group.is_null());
}

#[test]
fn a_legacy_login_and_someone_elses_rule_are_left_as_they_are() {
    let cloud = Cloud::new(false);
    cloud.file("", "pools: [{name: system}]");
    cloud.settle("up").exits(0);
    let set_addon = |addon: Value| {
        cloud.azure.state().resources.cluster["properties"]["addonProfiles"]["omsagent"] = addon;
    };
    set_addon(json!({"enabled": true, "config": {"logAnalyticsWorkspaceResourceID": workspace("first")}}));
    monitor_to(&cloud, "first");
    assert_only_warns(&cloud, "az aks disable-addons -a monitoring -g rg -n cloud");

    set_addon(json!({"enabled": false, "config": null}));
    cloud.settle("up").exits(0).never_says("legacy");
    assert_eq!(destinations(&cloud), [workspace("first")]);

    cloud.azure.state().faults = vec![("GET dataCollectionRuleAssociations", 403, Value::Null); 9].into();
    assert_only_warns(&cloud, "may not read the cluster's data collection rules");
    cloud.azure.state().faults.clear();

    for rule in cloud.azure.state().resources.monitor.rules.values_mut() {
        rule["tags"] = json!({});
        rule["properties"]["destinations"]["logAnalytics"][0]["workspaceResourceId"] =
            workspace("theirs").into();
    }
    assert_only_warns(&cloud, "is not Settle's to change");
    cloud.settle("down --yes").exits(0).says("which also holds MSCI-eastus-cloud");
}
