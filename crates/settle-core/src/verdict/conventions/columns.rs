//! Gathers evidence from what a CRD's printer columns show as readiness and a status does not hold yet.

use serde_json::Value;

use super::{
    evidence::{Evidence, Sign},
    words,
};
use crate::{Json, verdict::status_contract::StatusContract};

/// Adds a finding for each readiness column that `kubectl get` would show as empty.
pub(super) fn read(object: &Value, contract: &StatusContract, evidence: &mut Evidence) {
    if let Some(name) = &contract.ready_condition
        && object.condition(name).is_none()
    {
        evidence.add(Sign::WeaklyAgainst, format!("no {name} condition yet"));
    }
    for field in contract.headlines.iter().filter(|field| field.is_shown) {
        let value = field.value_in(&object["status"]);
        // A column may show a message, which a working object can be without.
        if !(value.is_null() || value == "") || words::mentions(&field.path, "message reason error") {
            continue;
        }
        // Go leaves out a count of zero and a flag that is false.
        let is_zero = words::mentions(&field.path, "ready");
        let sign = if is_zero { Sign::WeaklyAgainst } else { Sign::FaintlyAgainst };
        evidence.add(sign, format!("{} is not set yet", field.path));
    }
}
