//! Removes the addresses that a dry run makes up for a Service.
//!
//! A dry run allocates nothing. Where a Service needs a new cluster IP or node port, the server answers with a placeholder,
//! which it may refuse if a later request asks for it.

use serde_json::Value;

use crate::handover::{addresses, leave_out};

/// Removes from `predicted`, which a dry run of `body` has made of `live`, each address that neither of them has.
pub fn remove_placeholders(predicted: &mut Value, live: &Value, body: &Value) {
    let real = [addresses(live), addresses(body)].concat();
    let mut placeholders = addresses(predicted);
    placeholders.retain(|address| !real.contains(address));
    if !placeholders.is_empty() {
        leave_out(predicted, &Vec::from_iter(&placeholders));
    }
}
