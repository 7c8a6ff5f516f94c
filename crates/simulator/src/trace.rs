//! What happened in a run, a line each. It is kept only when a seed is replayed.

use serde_json::Value;

use crate::actor::Actor;
use crate::clock::VirtualClock;
use crate::server::Change;

/// They change too often to say anything, or never. The last three have random keys and signatures.
const NOISE: [&str; 14] = [
    "apiVersion",
    "kind",
    "resourceVersion",
    "creationTimestamp",
    "lastPhaseTransitionTime",
    "lastTransitionTime",
    "since",
    "message",
    "nodeAffinity",
    "accessModes",
    "volumeMode",
    "signature",
    "statement",
    "text",
];
const LONGEST_VALUE: usize = 240;

pub struct Trace {
    clock: VirtualClock,
    pub lines: Option<Vec<String>>,
}

impl Trace {
    pub fn new(clock: VirtualClock, is_kept: bool) -> Self {
        Self { clock, lines: is_kept.then(Vec::new) }
    }

    pub fn note(&mut self, actor: Actor, what: impl FnOnce() -> String) {
        if let Some(lines) = &mut self.lines {
            lines.push(format!(
                "{:8.3} {actor:<13} {}",
                self.clock.elapsed().as_secs_f64(),
                what()
            ));
        }
    }

    pub fn change(&mut self, Change { by, old, new, removed }: &Change) {
        self.note(*by, || {
            let mut words = vec![format!("{} {}:", new.kind.name, new.key)];
            match old {
                _ if *removed => words.push("is gone".into()),
                Some(old) => differences("", &old.json, &new.json, &mut words),
                None => differences("", &Value::Null, &new.json, &mut words),
            }
            words.join(" ").replace("holystone.dev/", "").replace(['"', '\\'], "")
        });
    }
}

/// Each changed field, by its own name alone.
fn differences(name: &str, old: &Value, new: &Value, words: &mut Vec<String>) {
    match new {
        _ if old == new || NOISE.contains(&name.trim_start_matches("holystone.dev/")) => {}
        Value::Object(fields) => {
            let dropped = old
                .as_object()
                .into_iter()
                .flat_map(|old| old.keys())
                .filter(|name| !fields.contains_key(*name));
            fields
                .keys()
                .chain(dropped)
                .for_each(|name| differences(name, &old[name], &new[name], words));
        }
        Value::Null => words.push(format!("-{name}")),
        value => words.push(format!("{name}={:.LONGEST_VALUE$}", value.to_string())),
    }
}
