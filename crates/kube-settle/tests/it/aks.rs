//! The `aks` provider against the double. The cluster behind it is a real local one.

use std::{
    fs,
    sync::{LazyLock, mpsc},
};

use serde_json::json;
use settle_testbed::{
    Cluster, Identity, Outcome, Running, Sandbox,
    azure::{self, Azure},
    eventually, rounds, web,
};

use crate::SETTLE;

const POOLS: &str = "{name: system, size: Standard_D2s_v5}, {name: a, count: 1, labels: {tier: old}}, {name: old, autoscale: {min: 1, max: 3}}";
const EDITED_POOLS: &str = "{name: system, size: Standard_D2s_v5}, {name: a, count: 2, labels: {tier: new}}, {name: new, zones: ['1'], taints: [{key: k, effect: NoSchedule}]}";
const SETTINGS: &str = "network: {plugin: azure, pluginMode: overlay}, authorizedRanges: [192.0.2.0/24], ssh: {publicKey: ssh-rsa AAAA}, identity: system, \
    monitoringWorkspace: /subscriptions/s/resourceGroups/logs/providers/Microsoft.OperationalInsights/workspaces/w, \
    addons: {azureKeyvaultSecretsProvider: {enabled: true}}, properties: {oidcIssuerProfile: {enabled: true}}";

static IDENTITY: LazyLock<Identity> = LazyLock::new(|| Identity::self_signed("127.0.0.1"));
pub(crate) static BEHIND: LazyLock<Cluster> =
    LazyLock::new(|| Cluster::fresh(SETTLE, "{pools: [{name: node, count: 5}]}"));

pub(crate) struct Cloud {
    pub(crate) azure: Azure,
    pub(crate) sandbox: Sandbox,
}

impl Cloud {
    pub(crate) fn new(is_harsh: bool) -> Self {
        Self {
            azure: Azure::start(fs::read(BEHIND.kubeconfig()).unwrap(), is_harsh, &IDENTITY),
            sandbox: Sandbox::new(SETTLE),
        }
    }

    pub(crate) fn file(&self, provider: &str, rest: &str) {
        self.sandbox.cluster_file(
            "cloud",
            &format!("{{{}, ready: {{stableFor: 0}}, {rest}}}", self.azure.provider(provider)),
        );
    }

    fn start(&self, command: &str) -> Running {
        Running::start(&mut self.azure.command(&self.sandbox, &format!("{command} -f cloud.yaml")))
    }

    pub(crate) fn settle(&self, command: &str) -> Outcome {
        self.start(command)
            .finish()
            .never_says(azure::TOKEN)
            .never_says(azure::SECRET)
            .never_says("signature")
    }

    fn original(&self) {
        self.file(
            &format!("tags: {{team: a, gone: soon}}, {SETTINGS}"),
            &format!("version: '1.33', pools: [{POOLS}]"),
        );
    }

    fn edited(&self) {
        self.file(
            &format!("tags: {{team: b, gone: null}}, {SETTINGS}"),
            &format!("version: 1.34.1, pools: [{EDITED_POOLS}]"),
        );
    }

    /// Create, edit and delete. A run that the double halts is killed, and run again.
    pub(crate) fn live_a_life(&self) -> Vec<String> {
        for (write, command) in
            [(Self::original as fn(&Self), "up"), (Self::edited, "up --yes"), (Self::edited, "down --yes")]
        {
            write(self);
            let mut run = self.start(command);
            if eventually("it ends or is halted", || {
                if self.azure.state().is_halted() { Some(true) } else { (!run.is_running()).then_some(false) }
            }) {
                drop(run);
                self.azure.state().halts_at = None;
                run = self.start(command);
            }
            run.finish().exits(0);
        }
        let state = self.azure.state();
        assert!(state.resources.cluster.is_null() && state.resources.group.is_null());
        state.resources.operations.clone()
    }
}

#[test]
fn it_is_updating_until_the_last_operation_has_ended_under_either_reading() {
    for is_harsh in [false, true] {
        let cloud = Cloud::new(is_harsh);
        cloud.original();
        assert_eq!(cloud.settle("up -o json").exits(0).phases(), ["Creating", "Ready"]);
        let writes = cloud.azure.state().writes();
        cloud.azure.state().resources.pools[2]["count"] = 2.into();
        cloud.azure.state().resources.cluster["tags"]["theirs"] = "kept".into();
        assert_eq!(cloud.settle("up -o json").exits(0).phases(), ["Ready"]);
        assert_eq!(cloud.azure.state().writes(), writes);

        cloud.edited();
        cloud.settle("up").exits(2).says("this would remove pool old");
        let up = cloud.start("up --yes -o json");
        eventually("the last operation has begun", || {
            let resources = &mut cloud.azure.state().resources;
            resources.is_held = resources.operations.last().unwrap() == "Deleting old";
            resources.is_held.then_some(())
        });
        cloud.settle("status").exits(3).says("phase      Updating").says("in flight  remove pool old");
        cloud.azure.state().resources.is_held = false;
        assert_eq!(up.finish().exits(0).phases(), ["Updating", "Ready"]);
        cloud.settle("status").exits(0);

        let resources = &cloud.azure.state().resources.clone();
        let expected = [
            "Creating cluster",
            "Upgrading cluster",
            "Updating cluster",
            "Scaling a",
            "Creating new",
            "Upgrading system",
            "Upgrading a",
            "Deleting old",
        ];
        assert_eq!(resources.operations, expected);
        assert_eq!(
            resources.cluster["tags"],
            json!({"team": "b", "theirs": "kept", "kubesettle-owner": "cloud"})
        );
        assert_eq!(resources.cluster["properties"]["addonProfiles"]["azurepolicy"]["enabled"], true);
        assert_eq!(
            resources.pool("a")["nodeLabels"],
            json!({"tier": "new", "kubernetes.azure.com/mode": "added"})
        );
        assert_eq!(
            (&resources.pool("a")["maxPods"], &resources.pool("new")["nodeTaints"]),
            (&json!(250), &json!(["k=:NoSchedule"]))
        );
        cloud.settle("down --yes").exits(0);
        assert!(cloud.azure.state().resources.group.is_null());
    }
}

#[test]
fn a_kill_after_any_request_neither_repeats_an_operation_nor_leaks_a_cluster() {
    std::thread::scope(|scope| {
        for is_harsh in [false, true] {
            scope.spawn(move || {
                let undisturbed = Cloud::new(is_harsh);
                let expected = &undisturbed.live_a_life();
                let mut points: Vec<usize> = (1..=undisturbed.azure.state().requests.len()).collect();
                fastrand::Rng::with_seed(9).shuffle(&mut points);
                points.truncate(rounds(3));
                for batch in points.chunks(4) {
                    let kill_at = |point: usize| {
                        let cloud = Cloud::new(is_harsh);
                        cloud.azure.state().halts_at = Some(point);
                        assert_eq!(cloud.live_a_life(), *expected, "killed after request {point}");
                    };
                    std::thread::scope(|scope| {
                        batch.iter().for_each(|point| drop(scope.spawn(move || kill_at(*point))))
                    });
                }
            });
        }
    });
}

#[test]
fn a_failed_pool_gives_azures_reason_and_a_corrected_file_repairs_it() {
    for is_harsh in [false, true] {
        let cloud = Cloud::new(is_harsh);
        let pools = |more: &str| cloud.file("", &format!("pools: [{{name: system}}, {more}]"));
        pools("");
        cloud.settle("up").exits(0);
        pools("{name: big, size: Standard_SoldOut}");
        assert_eq!(
            cloud.settle("up -o json").exits(1).says("SkuNotAvailable: That size is sold out.").phases(),
            ["Updating", "Failed"]
        );
        cloud.settle("status").exits(1).says("phase      Failed").says("That size is sold out.");
        pools("{name: big, size: Standard_D2s_v5}");
        cloud.settle("up --yes").exits(0);
        assert_eq!(cloud.azure.state().resources.pool("big")["provisioningState"], "Succeeded");
        pools("{name: big, size: Standard_D4s_v5}");
        cloud.settle("up --yes").exits(2).says("`vmSize` of pool big cannot be changed");
        cloud.file("", "pools: [{name: big}]");
        cloud.settle("up --yes").exits(2).says("without a System pool");
        cloud.file("", "pools: [{name: system2}, {name: big}]");
        cloud.settle("up --yes").exits(0);
        assert_eq!(cloud.azure.state().resources.pool("system2")["mode"], "System");
    }
}

#[test]
fn what_settle_did_not_create_is_never_deleted() {
    let cloud = Cloud::new(true);
    cloud.azure.state().resources.group = json!({"location": "westus3"});
    cloud.file("import: true", "");
    cloud.settle("up").exits(2).says("there is no AKS cluster cloud in rg to import");
    cloud.file("", "pools: [{name: system}, {name: theirs}]");
    cloud.settle("up").exits(0);
    cloud.azure.state().resources.cluster["tags"] = json!({});
    cloud.azure.state().resources.pools[1]["tags"] = json!({});
    for command in ["up", "down --yes"] {
        cloud.settle(command).exits(2).says("this file did not create it");
    }
    let addon =
        "addons: [{name: a, inline: [{apiVersion: v1, kind: ConfigMap, metadata: {name: imported}}]}]";
    cloud.file("import: true, name: cloud", &format!("pools: [{{name: system, count: 2}}], {addon}"));
    fs::rename(cloud.sandbox.path("cloud.yaml"), cloud.sandbox.path("was.yaml")).unwrap();
    cloud.sandbox.write(
        "cloud.yaml",
        fs::read_to_string(cloud.sandbox.path("was.yaml"))
            .unwrap()
            .replace("{name: cloud}", "{name: importer}"),
    );
    cloud.settle("up").exits(0);
    assert!(BEHIND.has("configmap imported"));
    cloud.settle("down --yes").exits(0);
    assert!(!BEHIND.has("configmap imported"));
    assert_eq!(cloud.azure.state().resources.operations, ["Creating cluster", "Scaling system"]);

    cloud.azure.state().resources.cluster["tags"] = json!({"kubesettle-owner": "cloud"});
    cloud.file("", "pools: [{name: system}]");
    cloud.settle("down --yes").exits(0);
    let state = cloud.azure.state();
    assert!(state.resources.cluster.is_null() && !state.resources.group.is_null());
}

#[test]
fn outages_and_busy_conflicts_are_outlasted_and_permanent_refusals_are_not() {
    let cloud = Cloud::new(false);
    let (busy, expired) = (
        json!({"code": "OperationNotAllowed", "message": "Not now."}),
        json!({"error": {"code": "ExpiredAuthenticationToken"}}),
    );
    cloud.file("", "pools: [{name: system}]");
    cloud.azure.state().faults = [
        ("GET cloud", 503, json!(null)),
        ("GET cloud", 401, expired),
        ("PUT cloud", 429, json!({"code": "Throttled"})),
        ("PUT cloud", 409, busy.clone()),
        ("GET 1", 504, json!(null)),
    ]
    .into();
    cloud.settle("up").exits(0).says("Throttled");
    assert!(cloud.azure.state().faults.is_empty());

    cloud.azure.state().resources.begin("Contemplating", Some("system"));
    cloud.azure.state().resources.is_held = true;
    cloud.settle("status").exits(3).says("in flight  the cluster is Updating");
    cloud.azure.state().resources.is_held = false;
    cloud.file("tags: {a: b}", "pools: [{name: system}]");
    cloud.azure.state().faults = vec![("PUT cloud", 400, busy); 2].into();
    cloud
        .settle("up")
        .exits(1)
        .says("Azure refuses to update the cluster: tags.a: OperationNotAllowed: Not now.");

    for command in ["up", "down --yes"] {
        cloud.azure.state().faults = [("GET cloud", 404, json!(null))].into();
        cloud.settle(command).exits(1).says("HTTP 404");
    }
    cloud.azure.state().resources.neighbours.push(json!({"name": "database"}));
    cloud.settle("down --yes").exits(0).says("keeping the resource group rg, which also holds database");
    assert_eq!(
        cloud.azure.state().resources.operations,
        ["Creating cluster", "Contemplating system", "Deleting cluster"]
    );
}

#[test]
fn a_token_goes_only_to_the_configured_host() {
    let (heard, hear) = mpsc::channel();
    let elsewhere =
        web::serve_as(Some(&IDENTITY), move |request| heard.send(request.path).map(|()| Vec::new()).unwrap());
    for (is_harsh, code, message) in
        [(false, 0, "watching the resource instead"), (true, 1, "will not follow a list")]
    {
        let cloud = Cloud::new(is_harsh);
        cloud.azure.state().detour = Some(elsewhere.clone());
        cloud.file("", "pools: [{name: system}]");
        cloud.settle("up").exits(code).says(message);
    }
    assert_eq!(hear.try_recv().ok(), None);
}

#[test]
fn every_kind_of_credential_signs_in_and_bad_files_make_no_call() {
    let cloud = Cloud::new(false);
    for (provider, pools, message) in [
        ("", "{name: has-a-dash}", "needs a name of up to 12"),
        ("", "{name: a, count: 0}", "needs a node"),
        ("", "{name: a, mode: User}", "needs a pool of mode System"),
        ("", "{name: a, count: 2, autoscale: {min: 1, max: 3}}", "has both"),
        ("private: true, authorizedRanges: [192.0.2.1]", "{name: a}", "cannot be set on a private cluster"),
    ] {
        cloud.file(provider, &format!("pools: [{pools}]"));
        cloud.settle("up").exits(2).says(message);
    }
    assert!(cloud.azure.state().requests.is_empty());

    cloud.file("", "pools: [{name: system}]");
    let plan = || cloud.azure.command(&cloud.sandbox, "plan -f cloud.yaml");
    Outcome::of(plan().env("AZURE_CLIENT_SECRET", "hunter2"))
        .exits(1)
        .says("AADSTS7000215")
        .never_says("hunter2");
    let federated = cloud.sandbox.write("federated", azure::SECRET);
    Outcome::of(plan().env_remove("AZURE_CLIENT_SECRET").env("AZURE_FEDERATED_TOKEN_FILE", federated))
        .exits(0)
        .says("create the cluster");
    let path = cloud.sandbox.path("bin");
    Outcome::of(plan().env_remove("AZURE_CLIENT_SECRET").env("PATH", &path)).exits(1).says("run `az login`");
    cloud.sandbox.write(
        "bin/az",
        format!(
            "#!/bin/sh\necho '{}'",
            json!({"accessToken": azure::TOKEN, "expires_on": 4_000_000_000_u64, "tokenType": "Bearer"})
        ),
    );
    cloud.sandbox.shell("chmod +x bin/az");
    Outcome::of(plan().env_remove("AZURE_CLIENT_SECRET").env("PATH", &path))
        .exits(0)
        .says("create the cluster");
}
