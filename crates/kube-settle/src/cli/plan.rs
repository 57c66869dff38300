//! `settle plan`.

use serde_json::json;
use settle_core::{
    Class, Error, Result,
    event::{Action, Reporter},
    inventory::Set,
    lifecycle,
    plan::Plan,
    text::printable,
};
use settle_kube::Client;
use settle_providers::{Observation, Provider};

use super::{
    args::{Cli, PlanArgs, PlanFormat},
    environment, print,
};
use crate::{
    apply::loose_addon,
    deadline::Deadline,
    preview::{DiffKind, Preview},
};

pub(super) async fn run(cli: &Cli, args: &PlanArgs, reporter: &Reporter) -> Result<()> {
    let deadline = Deadline::after(cli.timeout());
    let (adopt, deletes_data, skipped_webhooks) =
        (args.ownership.adopt, args.ownership.delete_data, &args.skip_webhook[..]);
    let mut preview =
        Preview { set: None, home: String::new(), adopt, deletes_data, skipped_webhooks, deadline, reporter };
    let sources = args.input.request().read(deadline, reporter).await?;
    let (addons, client);
    if let Some(path) = settle_sources::cluster_file(&sources) {
        let request = environment::converge(cli, path)?;
        let file = request.parse(&sources[0])?;
        let mut provider = request.provider(&file, reporter)?;
        let input = request.read(&file, &*provider, deadline, reporter).await?;
        let observation = async |provider: &mut dyn Provider| {
            request.open_read_only(&file, reporter).await?.verify_identity(provider).await?;
            provider.observe().await
        };
        let seen = if args.offline {
            Observation::default()
        } else {
            deadline.bound("looking at the cluster", observation(&mut *provider)).await?
        };
        list_operations(&seen, args.output, reporter)?;
        if seen.exists
            && seen.changes.first().is_some_and(|change| change.kind == lifecycle::ChangeKind::Start)
        {
            reporter.warn("the addons can be compared only once the cluster runs");
            return Ok(());
        }
        client = if seen.exists {
            Some(deadline.bound("getting credentials", provider.connect(reporter)).await?)
        } else {
            None
        };
        addons = input.render(&mut *provider, client.as_ref(), deadline, reporter).await?.0;
        preview.set = Some(request.set(&file));
    } else {
        let (objects, access) = (settle_sources::decode(sources, reporter)?, cli.access());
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
            DiffKind::Create => Action::Created,
            DiffKind::Update | DiffKind::Recreate | DiffKind::Restart => Action::Updated,
            DiffKind::Prune => Action::Deleted,
            DiffKind::Keep => Action::Kept,
            DiffKind::Unchanged => Action::Unchanged,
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

/// The changes to the cluster itself, which come before those to its objects.
fn list_operations(seen: &Observation, format: PlanFormat, reporter: &Reporter) -> Result<()> {
    seen.outage.iter().try_for_each(|why| Err(Error::new(Class::NotReady, why).about("cannot plan")))?;
    seen.busy.iter().for_each(|busy| reporter.warn(format!("{busy}, so this may not be all")));
    for change in seen.changes.iter().map(ToString::to_string) {
        reporter.tally(Action::Updated);
        match format {
            PlanFormat::Text => print::result(&format!("{}\n", printable(&change))),
            PlanFormat::Json => {
                print::result(&print::json_line(&json!({"event": "operation", "change": change}).to_string()))
            }
            PlanFormat::Dot | PlanFormat::Mermaid => {}
        }
    }
    if format == PlanFormat::Text && !seen.changes.is_empty() {
        print::result("\nThen, to the objects:\n");
    }
    Ok(())
}
