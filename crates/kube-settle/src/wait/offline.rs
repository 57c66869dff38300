//! `settle status --offline`: judges the objects in files as they stand there.

use std::collections::HashMap;

use serde_json::Value;
use settle_core::{
    Class, Error, GroupKind, Object, Problem, Result,
    event::Reporter,
    expectation, kinds, manifest,
    text::count,
    verdict::{self, Context, State, StatusContract},
};

use super::Wait;
use crate::{deadline::Deadline, readiness};

impl Wait {
    pub(crate) async fn offline(&self, reporter: &Reporter) -> Result<()> {
        if (self.paths.is_empty() && self.kustomizations.is_empty())
            || !self.targets.is_empty()
            || self.selector.is_some()
            || self.readiness.counts().is_some()
        {
            return Err(Error::input("--offline judges files, and nothing else")
                .hint("kubectl get KIND -o yaml | settle status --offline -f -"));
        }
        let (expectations, criteria) = (self.expectations()?, self.readiness.policy(None)?);
        let sources = self.read(Deadline::after(self.timeout), reporter).await?;
        if settle_sources::cluster_file(&sources).is_some() {
            return Err(Error::input("a cluster file has no status to judge").hint("leave out --offline"));
        }
        let objects = settle_sources::decode_with(manifest::decode_as_is, sources, reporter)?;
        let definitions = objects.iter().filter(|object| object.id.kind.pair() == kinds::CRD);
        let definitions: HashMap<GroupKind, &Value> =
            definitions.map(|crd| (kinds::defined_by(&crd.body), &crd.body)).collect();
        let rules = criteria.rules(|_| None);

        let (mut problems, mut unverified, mut class) = (Vec::new(), Vec::new(), Class::NotReady);
        for object @ Object { id, body, location, .. } in &objects {
            let status_contract =
                definitions.get(&id.kind).map(|crd| StatusContract::of(crd, object.version()));
            let verdict = expectation::evaluate_all(&expectations, Some(body)).unwrap_or_else(|| {
                verdict::evaluate(
                    body,
                    &Context { status_contract: status_contract, ..Context::default() },
                    &rules,
                )
            });
            reporter.verdict(id, verdict.state, &verdict.reason, false);
            match verdict.state {
                _ if criteria.strict && verdict.fails_strict() => unverified.push((id, verdict.clone())),
                State::Failed => class = Class::Failed,
                _ => {}
            }
            problems.extend(
                (!verdict.state.passes())
                    .then(|| Problem::new(id.clone(), Some(location.clone()), verdict.reason)),
            );
        }
        if problems.is_empty() {
            return readiness::refuse_unverified(unverified.iter().map(|(id, verdict)| (*id, verdict)));
        }
        let mut error =
            Error::new(class, format!("not ready: {} of {}", problems.len(), count(objects.len(), "object")));
        error.problems = problems;
        Err(error)
    }
}
