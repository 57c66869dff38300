//! The cluster file that the chaos test edits: two addons, whose apps are each a ConfigMap, a Deployment that serves what it
//! reads there, and a Service.

use fastrand::Rng;
use settle_testbed::{Cluster, manifests::*};

const NAMES: [&str; 7] = ["a", "b", "c", "d", "e", "f", "g"];
/// An app with one of these names has a host port, so that renaming it takes a handover. There is one at a time, and it
/// stays in the first addon.
const PORT_NAMES: [&str; 3] = ["port-a", "port-b", "port-c"];
const MAX_APPS: usize = 4;
/// Each addon has a Widget of this group, whose status the test sets in order to hold a run.
pub(super) const GATE_GROUP: &str = "chaos.test";

#[derive(Debug)]
pub(super) struct App {
    pub(super) name: &'static str,
    /// The index of its addon, which stays the same when the addon is renamed.
    pub(super) addon: usize,
    pub(super) config: u8,
    pub(super) replicas: u8,
}

#[derive(Debug)]
pub(super) struct Input {
    pub(super) apps: Vec<App>,
    addon_names: [String; 2],
    /// The addon to pass to `--only`.
    pub(super) only: Option<usize>,
    /// The file has a check of what each app serves.
    pub(super) has_checks: bool,
    /// Since the last whole run, the first addon has had another name. If most of its apps have changed too, Settle cannot
    /// tell that from a removal, and `--only` does not prune them.
    is_first_addon_renamed: bool,
}

impl App {
    fn has_port(&self) -> bool {
        PORT_NAMES.contains(&self.name)
    }

    /// Returns what the app must answer.
    pub(super) fn page(&self) -> String {
        format!("{}-v{}", self.name, self.config)
    }

    fn manifests(&self) -> String {
        let Self { name, config, replicas, .. } = self;
        // Every other app has a readiness probe, and each takes a moment to listen.
        let serve =
            format!("sleep 0.5; echo {name}-$version >/tmp/index.html; exec httpd -f -p 8080 -h /tmp");
        let mut container =
            format!("envFrom: [{{configMapRef: {{name: {name}}}}}], command: [sh, -c, '{serve}']");
        if name.bytes().last().is_some_and(|letter| letter % 2 == 0) {
            container += ", readinessProbe: {periodSeconds: 1, tcpSocket: {port: 8080}}";
        }
        let mut spec = format!("replicas: {replicas}");
        if self.has_port() {
            container += ", ports: [{containerPort: 9100, hostPort: 9100}]";
            spec += ", strategy: {type: Recreate}";
        }
        config_map(name, &format!("version: v{config}"))
            + &workload("Deployment", name, &spec, &container, "")
            + &service(name)
    }
}

impl Input {
    pub(super) fn new() -> Self {
        let apps = vec![
            App { name: PORT_NAMES[0], addon: 0, config: 0, replicas: 1 },
            App { name: NAMES[0], addon: 1, config: 0, replicas: 1 },
        ];
        Self {
            apps,
            addon_names: ["one".into(), "two".into()],
            only: None,
            has_checks: false,
            is_first_addon_renamed: false,
        }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.apps.iter().any(|app| app.name == name)
    }

    /// Returns the apps that the next run is about.
    pub(super) fn selected(&self) -> impl Iterator<Item = &App> {
        self.apps.iter().filter(|app| self.only.is_none_or(|only| only == app.addon))
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.apps.retain(|app| app.name != name);
    }

    pub(super) fn run_has_succeeded(&mut self) {
        self.is_first_addon_renamed &= self.only.is_some();
    }

    /// Makes a few random edits, none of which uses the name `taken`, and describes them.
    pub(super) fn edit(&mut self, random: &mut Rng, taken: &Option<String>) -> String {
        let mut edits: Vec<String> =
            (0..random.usize(1..=3)).filter_map(|_| self.edit_once(random, taken)).collect();
        self.only = (random.u8(..4) == 0).then(|| random.usize(..2));
        // The new app could not get the host port from an old one that the run must leave alone.
        self.only
            .take_if(|only| *only == 0 && self.is_first_addon_renamed && self.apps.iter().any(App::has_port));
        edits.push(self.flags());
        edits.join("; ")
    }

    fn edit_once(&mut self, random: &mut Rng, taken: &Option<String>) -> Option<String> {
        let free_name = |names: &[&'static str], random: &mut Rng| {
            let free = names.iter().filter(|name| !self.has(name) && taken.as_deref() != Some(name));
            random.choice(free.copied().collect::<Vec<_>>())
        };
        let name = free_name(&NAMES, random)?;
        let port_name = free_name(&PORT_NAMES, random)?;
        let choice = random.u8(..10);
        if self.apps.is_empty() || (choice < 3 && self.apps.len() < MAX_APPS) {
            let app = match self.apps.iter().any(App::has_port) {
                true => App { name, addon: random.usize(..2), config: 0, replicas: random.u8(1..3) },
                false => App { name: port_name, addon: 0, config: 0, replicas: 1 },
            };
            let edit = format!("add {app:?}");
            self.apps.push(app);
            return Some(edit);
        }
        let index = random.usize(..self.apps.len());
        let app = &mut self.apps[index];
        let old_name = app.name;
        Some(match choice {
            3 | 4 => format!("remove {}", self.apps.remove(index).name),
            5 | 6 => {
                app.name = if app.has_port() { port_name } else { name };
                format!("rename {old_name} to {}", app.name)
            }
            7 | 8 if !app.has_port() => {
                app.addon = 1 - app.addon;
                format!("move {old_name} to addon {}", app.addon)
            }
            9 => {
                self.addon_names[app.addon] = format!("addon-{}", random.u32(..));
                self.is_first_addon_renamed |= app.addon == 0;
                format!("rename addon {}", app.addon)
            }
            _ => {
                app.config = (app.config + 1) % 3;
                format!("change the config of {old_name}")
            }
        })
    }

    pub(super) fn write(&self, cluster: &Cluster) {
        let mut addons = Vec::new();
        for (index, name) in self.addon_names.iter().enumerate() {
            let apps: String =
                self.apps.iter().filter(|app| app.addon == index).map(App::manifests).collect();
            let gate = widget(GATE_GROUP, &format!("gate-{index}"), "");
            cluster
                .write(&format!("{index}.yaml"), config_map(&format!("addon-{index}"), "") + &gate + &apps);
            addons.push(format!("{{name: {name}, namespace: own, manifests: [{index}.yaml]}}"));
        }
        let provider = "{existing: {kubeconfig: proxied}}";
        let addons = addons.join(", ");
        let check = |app: &App| {
            format!("{{name: {0}, http: {{service: own/{0}, contains: {1}}}}},", app.name, app.page())
        };
        let checks: String = self.apps.iter().filter(|_| self.has_checks).map(check).collect();
        let ready = format!("{{stableFor: 0, checks: [{checks}]}}");
        cluster
            .cluster_file("chaos", &format!("{{provider: {provider}, ready: {ready}, addons: [{addons}]}}"));
    }

    pub(super) fn flags(&self) -> String {
        self.only.map(|addon| format!("--only {}", self.addon_names[addon])).unwrap_or_default()
    }
}
