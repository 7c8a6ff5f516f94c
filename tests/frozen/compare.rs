//! Checking that today's JSON says all that the release's did.

use std::mem::discriminant;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Every field of `old` must be in `new` with the same value. One that was `null` may be known now.
pub fn keeps(old: &Value, new: &Value) -> Result<()> {
    keeps_but_for(&[], old, new)
}

/// The same, but below the fields named in `free` only names and types must stay.
pub fn keeps_but_for(free: &[&str], old: &Value, new: &Value) -> Result<()> {
    match (old, new) {
        (Value::Null, _) => {}
        (Value::Object(old), Value::Object(new)) => {
            for (name, old) in old {
                let new = new.get(name).with_context(|| format!("{name} is gone"))?;
                let kept = match free.contains(&name.as_str()) {
                    true => keeps_shape(old, new),
                    false => keeps_but_for(free, old, new),
                };
                kept.with_context(|| format!("in {name}"))?;
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (old, new) in old.iter().zip(new) {
                keeps_but_for(free, old, new)?;
            }
        }
        _ => ensure!(old == new, "it was {old}, and is now {new}"),
    }
    Ok(())
}

fn keeps_shape(old: &Value, new: &Value) -> Result<()> {
    match (old, new) {
        (Value::Null, _) | (_, Value::Null) => {}
        (Value::Object(old), Value::Object(new)) => {
            for (name, old) in old {
                let new = new.get(name).with_context(|| format!("{name} is gone"))?;
                keeps_shape(old, new).with_context(|| format!("in {name}"))?;
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            for (old, new) in old.iter().zip(new) {
                keeps_shape(old, new)?;
            }
        }
        _ => ensure!(discriminant(old) == discriminant(new), "it was {old}, and is now {new}"),
    }
    Ok(())
}

/// Reading `old` as a `T` and writing it again must lose nothing.
pub fn round_trip<T: DeserializeOwned + Serialize>(old: &Value) -> Result<()> {
    let read = T::deserialize(old).with_context(|| format!("reading {old}"))?;
    keeps(old, &json!(read)).with_context(|| format!("writing {old} again"))
}

pub async fn finds_what_was_dropped() -> Result<()> {
    let old = json!({ "items": [{ "use": "Held", "node": null, "note": { "text": "a" } }] });
    let check = |item: Value| keeps_but_for(&["note"], &old, &json!({ "items": [item] }));
    check(json!({ "use": "Held", "node": "n", "note": { "text": "b" }, "added": 1 }))?;
    for changed in [
        json!({ "use": "Free", "node": null, "note": { "text": "a" } }),
        json!({ "use": "Held", "note": { "text": "a" } }),
        json!({ "use": "Held", "node": null, "note": { "text": 1 } }),
        json!({ "use": "Held", "node": null, "note": {} }),
    ] {
        ensure!(check(changed.clone()).is_err(), "{changed} passed");
    }
    ensure!(keeps(&old, &json!({ "items": [] })).is_err());
    Ok(())
}
