//! Finds out whether a run could give its own user new rights.

use futures::future::join_all;
use settle_core::{Json, Object, kinds::RBAC, plan::Plan, role::Right};
use settle_kube::Client;

/// Returns true if the plan has a role or a binding that may grant more than this user holds. RBAC allows that only to those
/// who may `escalate` the role or `bind` it. For anyone else, a right that is missing now stays missing.
pub(crate) async fn may_gain_rights(client: &Client, plan: &Plan) -> bool {
    let questions = plan.objects.iter().filter_map(right_to_escalate);
    let answers =
        join_all(questions.map(async |(right, name)| client.may(&right, name).await).collect::<Vec<_>>())
            .await;
    answers.contains(&true)
}

/// Returns the right with which `object` may grant anything, and the name of the role that it is about.
fn right_to_escalate(Object { id, body, .. }: &Object) -> Option<(Right, &str)> {
    let (verb, kind, name) = match id.kind.pair() {
        (RBAC, kind @ ("Role" | "ClusterRole")) => ("escalate", kind, id.name.as_str()),
        (RBAC, _) => ("bind", body["roleRef"]["kind"].text(), body["roleRef"]["name"].text()),
        _ => return None,
    };
    Some((Right::new(verb, (RBAC, &format!("{}s", kind.to_lowercase())), &id.namespace), name))
}
