//! A pod template, held as the bytes that the stock controller would put in its revision.

use std::fmt::Write;

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

/// Deserialises from a set's `spec.template`. Every field is kept, known or not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    revision_data: String,
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut template = Map::deserialize(deserializer)?;
        template.insert("$patch".into(), "replace".into());
        Ok(Self::of_revision_data(&json!({ "spec": { "template": template } })))
    }
}

impl Template {
    pub fn of_revision_data(data: &Value) -> Self {
        let mut revision_data = String::new();
        encode_like_go(data, &mut revision_data);
        revision_data.shrink_to_fit();
        Self { revision_data }
    }

    /// A ControllerRevision's `data`.
    pub fn revision_data(&self) -> &str {
        &self.revision_data
    }

    /// The template's `metadata` and `spec`; null if it came from a revision that holds none.
    pub fn to_json(&self) -> Value {
        let mut data: Value = serde_json::from_str(&self.revision_data).unwrap_or_default();
        let mut template = data.pointer_mut("/spec/template").map(Value::take).unwrap_or_default();
        if let Some(fields) = template.as_object_mut() {
            fields.remove("$patch");
        }
        template
    }

    /// The end of its revision's name: FNV-1, in decimal, spelt with characters that form no words.
    pub fn hash(&self, collision_count: i32) -> String {
        let count = collision_count.to_string();
        let bytes = self.revision_data.bytes().chain(count.bytes());
        let sum = bytes
            .fold(2_166_136_261_u32, |sum, byte| sum.wrapping_mul(16_777_619) ^ u32::from(byte));
        let spell = |digit: u8| char::from(b"456789bcdf"[usize::from(digit - b'0')]);
        sum.to_string().bytes().map(spell).collect()
    }
}

/// What Go's `encoding/json` writes for a value that it decoded without a type.
fn encode_like_go(value: &Value, out: &mut String) {
    match value {
        Value::Null => out.push_str("null"),
        Value::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
        Value::Number(number) => encode_number(number.as_f64().unwrap_or_default(), out),
        Value::String(text) => encode_string(text, out),
        Value::Array(items) => {
            out.push('[');
            for (position, item) in items.iter().enumerate() {
                out.push_str(if position == 0 { "" } else { "," });
                encode_like_go(item, out);
            }
            out.push(']');
        }
        Value::Object(fields) => {
            // Any crate in the build can make serde_json keep the order of insertion.
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_unstable_by_key(|(name, _)| *name);
            out.push('{');
            for (position, (name, value)) in fields.into_iter().enumerate() {
                out.push_str(if position == 0 { "" } else { "," });
                encode_string(name, out);
                out.push(':');
                encode_like_go(value, out);
            }
            out.push('}');
        }
    }
}

fn encode_number(number: f64, out: &mut String) {
    out.push_str(&match number.abs() {
        size if size >= 1e21 => format!("{number:e}").replace('e', "e+"),
        size if size > 0.0 && size < 1e-6 => format!("{number:e}"),
        _ => number.to_string(),
    });
}

fn encode_string(text: &str, out: &mut String) {
    for character in Value::from(text).to_string().chars() {
        if matches!(character, '<' | '>' | '&' | '\u{2028}' | '\u{2029}') {
            // Writing to a String cannot fail.
            let _ = write!(out, "\\u{:04x}", u32::from(character));
        } else {
            out.push(character);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_and_hashes_are_the_stock_controllers() {
        let container =
            json!({ "name": "db", "image": "db:1", "resources": {}, "args": ["a && b > c"] });
        let json = json!({ "spec": { "containers": [container] }, "metadata": { "labels": { "app": "db" } } });
        let template = Template::deserialize(&json).unwrap();
        assert_eq!(
            template.revision_data(),
            r#"{"spec":{"template":{"$patch":"replace","metadata":{"labels":{"app":"db"}},"spec":{"containers":[{"args":["a \u0026\u0026 b \u003e c"],"image":"db:1","name":"db","resources":{}}]}}}}"#
        );
        assert_eq!([template.hash(0), template.hash(1)], ["7bdb649f74", "7bdb649f75"]);
        assert_eq!(template.to_json(), json);
    }

    #[test]
    fn text_and_numbers_are_written_as_go_writes_them() {
        for (value, expected) in [
            (json!("é☃<\u{2028}\n\u{1}\"\\"), r#""é☃\u003c\u2028\n\u0001\"\\""#),
            (json!([0, -30, 1.5, 1e21, 1e-7]), "[0,-30,1.5,1e+21,1e-7]"),
            (json!(9_007_199_254_740_993_u64), "9007199254740992"),
            (json!({ "b": null, "B": true, "a&": [] }), r#"{"B":true,"a\u0026":[],"b":null}"#),
        ] {
            assert_eq!(Template::of_revision_data(&value).revision_data(), expected);
        }
    }
}
