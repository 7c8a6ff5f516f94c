//! JSON merge patches, and the one strategic directive that Holystone needs here.

use serde_json::{Map, Value};

const DELETE_FROM_LIST: &str = "$deleteFromPrimitiveList/";

pub fn merge(target: &mut Value, patch: Value) {
    let Value::Object(changes) = patch else { return *target = patch };
    if !target.is_object() {
        *target = Map::new().into();
    }
    let Some(fields) = target.as_object_mut() else { return };
    for (name, change) in changes {
        if let Some((list, unwanted)) = name.strip_prefix(DELETE_FROM_LIST).zip(change.as_array()) {
            let items = fields.get_mut(list).and_then(Value::as_array_mut);
            items.into_iter().for_each(|items| items.retain(|item| !unwanted.contains(item)));
        } else if change.is_null() {
            fields.remove(&name);
        } else {
            merge(fields.entry(name).or_insert(Value::Null), change);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn null_removes_a_list_is_replaced_and_the_directive_takes_items_out() {
        let mut target = json!({ "a": { "b": 1, "c": 2 }, "d": [1, 2], "e": [1, 2] });
        let patch = json!({ "a": { "b": null }, "d": [3], "$deleteFromPrimitiveList/e": [1], "f": { "g": null } });
        merge(&mut target, patch);
        assert_eq!(target, json!({ "a": { "c": 2 }, "d": [3], "e": [2], "f": {} }));
    }
}
