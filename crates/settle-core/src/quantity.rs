//! Reads Kubernetes quantities.

use serde_json::Value;

use crate::Json;

/// Returns the number that a quantity such as `10Gi`, `500M` or `1e9` stands for.
pub(crate) fn value(quantity: &Value) -> Option<f64> {
    if quantity.is_number() {
        return quantity.as_f64();
    }
    let text = quantity.text();
    let (text, base) = text.strip_suffix('i').map_or((text, 1000_f64), |text| (text, 1024.0));
    for (power, unit) in (1..).zip([['k', 'K'], ['M'; 2], ['G'; 2], ['T'; 2], ['P'; 2], ['E'; 2]]) {
        if let Some(number) = text.strip_suffix(unit) {
            return Some(number.parse::<f64>().ok()? * base.powi(power));
        }
    }
    text.parse().ok()
}
