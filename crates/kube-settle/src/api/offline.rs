//! `settle status --offline`, which gives verdicts on the objects in files as they stand there.

use std::collections::HashMap;

use serde_json::Value;
use settle_core::{
    Class, Error, GroupKind, Object, Problem, Result,
    event::Reporter,
    expectation::{self, Expectation},
    kinds,
    manifest::{self, Reader},
    text::count,
    verdict::{self, Context, Rules, State, StatusContract, Verdict},
    yaml::Budget,
};
use settle_engine::Deadline;

use super::{manifests::Manifests, targets};
use crate::request::Wait;

/// Reports a verdict on each object in the request's files, and returns an error unless all pass.
pub(crate) async fn status(request: &Wait, reporter: &Reporter) -> Result<()> {
    let names_files = !request.paths.is_empty() || !request.kustomizations.is_empty();
    let needs_a_cluster = !request.targets.is_empty()
        || request.selector.is_some()
        || request.readiness.required_counts().is_some();
    if !names_files || needs_a_cluster {
        return Err(Error::input("--offline checks files, and nothing else")
            .hint("kubectl get KIND -o yaml | settle status --offline -f -"));
    }
    let expectations = targets::expectations(request)?;
    if expectations.iter().any(|expectation| expectation.http_path().is_some()) {
        return Err(Error::input("--for http needs a cluster").hint("leave out --offline"));
    }
    let policy = request.readiness.policy(None)?;
    let sources = Manifests::from(request).read(Deadline::after(request.timeout), reporter).await?;
    if settle_sources::cluster_file(&sources)?.is_some() {
        return Err(Error::input("a cluster file has no status to check").hint("leave out --offline"));
    }
    let objects = settle_sources::decode_with(Reader::new(&Budget::default(), reporter), sources)?.objects;
    objects.iter().try_for_each(manifest::check_kind)?;
    let verdicts = evaluate_all(&objects, &expectations, &policy.rules_with_waivers(|_| None));

    let mut problems = Vec::new();
    for (object, verdict) in objects.iter().zip(&verdicts) {
        reporter.verdict(&object.id, verdict.state, &verdict.reason, false);
        if !verdict.state.passes() {
            problems.push(Problem::new(
                object.id.clone(),
                Some(object.location.clone()),
                verdict.reason.clone(),
            ));
        }
    }
    let has_failed = verdicts.iter().any(|verdict| verdict.state == State::Failed);
    let class = if has_failed { Class::Failed } else { Class::NotReady };
    Error::new(class, format!("not ready: {} of {}", problems.len(), count(objects.len(), "object")))
        .unless_empty(problems)?;
    policy.check_strict(objects.iter().map(|object| &object.id).zip(&verdicts))
}

/// Returns the verdict on each object. A CRD among them tells what status its resources should have.
fn evaluate_all(objects: &[Object], expectations: &[Expectation], rules: &Rules) -> Vec<Verdict> {
    let crds = objects.iter().filter(|object| object.id.kind.pair() == kinds::CRD);
    let crds: HashMap<GroupKind, &Value> =
        crds.map(|crd| (kinds::defined_by(&crd.body), &crd.body)).collect();
    let evaluate = |object: &Object| {
        let status_contract = crds.get(&object.id.kind).map(|crd| StatusContract::of(crd, object.version()));
        let context = Context { status_contract, ..Context::default() };
        expectation::evaluate_all(expectations, Some(&object.body))
            .unwrap_or_else(|| verdict::evaluate(&object.body, &context, rules))
    };
    objects.iter().map(evaluate).collect()
}
