//! Keeps a history from using up a namespace's quota of Secrets, which the applications there need more.

use serde_json::Value;

use crate::quantity;

/// A history leaves this share of a quota free.
const SHARE_LEFT_FREE: f64 = 0.25;

/// Returns how many more Secrets a history may make under these ResourceQuotas, or `None` if they set no limit. It is negative if
/// too many are in use already.
pub fn room_for_secrets<'a>(quotas: impl IntoIterator<Item = &'a Value>) -> Option<i64> {
    let room = |quota: &Value, resource: &str| {
        let hard = quantity::value(&quota["spec"]["hard"][resource])?;
        let used = quantity::value(&quota["status"]["used"][resource]).unwrap_or_default();
        Some((hard * (1.0 - SHARE_LEFT_FREE) - used).floor() as i64)
    };
    quotas
        .into_iter()
        .flat_map(|quota| [room(quota, "secrets"), room(quota, "count/secrets")])
        .flatten()
        .min()
}
