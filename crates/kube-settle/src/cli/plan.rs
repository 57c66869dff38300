//! `settle plan`.

use settle_core::{
    Result,
    event::{Action, Reporter},
    inventory::Set,
    plan::Plan,
};
use settle_kube::Client;

use super::{
    args::{Cli, PlanArgs, PlanFormat},
    environment, print,
};
use crate::{
    apply::loose_addon,
    deadline::Deadline,
    preview::{Preview, Verb},
    sources,
};

pub(super) async fn run(cli: &Cli, args: &PlanArgs, reporter: &Reporter) -> Result<()> {
    let deadline = Deadline::after(cli.timeout);
    let (adopt, deletes_data, skipped_webhooks) =
        (args.taking.adopt, args.taking.delete_data, &args.skip_webhook[..]);
    let mut preview =
        Preview { set: None, home: String::new(), adopt, deletes_data, skipped_webhooks, deadline, reporter };
    let sources = args.input.request().read(deadline, reporter).await?;
    let (addons, client);
    if let Some(path) = sources::cluster_file(&sources) {
        let request = environment::converge(cli, path)?;
        let (file, provider) = request.open_source(&sources[0], reporter)?;
        client = if args.offline {
            None
        } else {
            deadline.bound("connecting to the cluster", provider.observe()).await?
        };
        addons = request.addons(&file, &*provider, client.as_ref(), deadline, reporter).await?;
        preview.set = Some(Set::of_cluster(&file.name));
    } else {
        let (objects, access) = (sources::decode(sources, reporter)?, cli.access());
        client = if args.offline {
            None
        } else {
            Some(deadline.bound("getting credentials", Client::connect(&access, reporter)).await?)
        };
        let default = client
            .as_ref()
            .map(|client| client.namespace().into())
            .or(access.namespace())
            .unwrap_or_else(|| "default".into());
        let addon = loose_addon(objects, cli.namespace.as_deref(), &default)?;
        preview.set = args.name.as_ref().map(|name| Set::named(name, &addon.namespace)).transpose()?;
        preview.home.clone_from(&addon.namespace);
        addons = vec![addon];
    }

    let (plan, changes) = match args.offline {
        true => (Plan::new(addons, |_| None, skipped_webhooks, reporter)?, None),
        false => preview.run(client.as_ref(), addons).await.map(|(plan, changes)| (plan, Some(changes)))?,
    };
    for change in changes.iter().flatten() {
        reporter.tally(match change.verb {
            Verb::Create => Action::Created,
            Verb::Update | Verb::Recreate | Verb::Restart => Action::Updated,
            Verb::Prune => Action::Deleted,
            Verb::Keep => Action::Kept,
            Verb::Unchanged => Action::Unchanged,
        });
    }
    print::result(&match (args.output, &changes) {
        (PlanFormat::Text, None) => print::plan::text(&plan),
        (PlanFormat::Text, Some(changes)) => print::changes::text(&plan, changes),
        (PlanFormat::Json, _) => {
            print::plan::json(&plan) + &print::changes::json(changes.as_deref().unwrap_or_default())
        }
        (PlanFormat::Dot, _) => print::plan::dot(&plan),
        (PlanFormat::Mermaid, _) => print::plan::mermaid(&plan),
    });
    Ok(())
}
