//! The structure of the cluster file, as its JSON Schema gives it. Descriptions are free to change.

use serde_json::Value;
use settle_testbed::Sandbox;

use crate::SETTLE;

fn remove_descriptions(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            // A field of the cluster file that is named `description` has a schema as its value, and stays.
            fields.retain(|key, value| !(key == "description" && value.is_string()));
            fields.values_mut().for_each(remove_descriptions);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_descriptions),
        _ => {}
    }
}

#[test]
fn the_cluster_file_keeps_its_structure() {
    let printed = Sandbox::new(SETTLE).settle("schema").exits(0).stdout;
    let mut schema: Value = serde_json::from_str(&printed).unwrap();
    remove_descriptions(&mut schema);
    schema.sort_all_objects();
    insta::assert_snapshot!("structure", format!("{schema:#}"));
}
