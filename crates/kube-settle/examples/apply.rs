//! Applies the manifests that the arguments name, as the set `example`, and prints what becomes ready.

#![expect(clippy::print_stdout, reason = "an example shows what it does")]

use kube_settle::{Apply, Error, Event, State};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let mut request = Apply::new(std::env::args_os().skip(1));
    request.name = Some("example".into());
    let summary = kube_settle::apply(&request, |event| {
        if let Event::Verdict { object, verdict: State::Ready, .. } = event {
            println!("{object} is ready");
        }
    })
    .await?;
    println!("{} created, {} updated", summary.created, summary.updated);
    Ok(())
}
