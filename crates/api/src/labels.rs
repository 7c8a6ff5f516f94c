//! An object's labels or annotations.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

/// A sorted map. Caches hold tens of thousands of small ones, and a `BTreeMap` takes 544 bytes for its first entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Labels(Vec<(String, String)>);

impl Labels {
    pub fn get(&self, name: &str) -> Option<&String> {
        self.0.get(self.position(name).ok()?).map(|(_, value)| value)
    }

    pub fn insert(&mut self, name: String, value: String) -> Option<String> {
        let old = self.remove(&name);
        self.0.insert(self.position(&name).unwrap_or_else(|place| place), (name, value));
        old
    }

    pub fn remove(&mut self, name: &str) -> Option<String> {
        self.position(name).ok().map(|place| self.0.remove(place).1)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &str) -> bool) {
        self.0.retain(|(name, value)| keep(name, value));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> + Clone {
        self.0.iter().map(|(name, value)| (name, value))
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(present, _)| present.as_str().cmp(name))
    }
}

impl From<BTreeMap<String, String>> for Labels {
    fn from(map: BTreeMap<String, String>) -> Self {
        Self(map.into_iter().collect())
    }
}

/// Of two values for one name, the later counts.
impl FromIterator<(String, String)> for Labels {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(entries: I) -> Self {
        BTreeMap::from_iter(entries).into()
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_stay_sorted_and_unique_and_are_written_as_an_object() {
        let mut labels: Labels = serde_json::from_str(r#"{"c":"3","a":"1"}"#).unwrap();
        labels.insert("b".into(), "2".into());
        labels.insert("c".into(), "4".into());
        assert_eq!((labels.remove("a").as_deref(), labels.get("a")), (Some("1"), None));
        assert_eq!(serde_json::to_string(&labels).unwrap(), r#"{"b":"2","c":"4"}"#);
        labels.clear();
        assert_eq!(serde_json::to_string(&labels).unwrap(), "{}");
    }
}
