use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Condition, true_condition};
use crate::{Meta, object};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Meta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}
object!(Node, "v1", "Node", "nodes");

#[doc(hidden)]
impl Node {
    pub fn is_ready(&self) -> bool {
        true_condition(&self.status.conditions, "Ready").is_some()
    }

    pub fn change_concerns_volumes(old: Option<&Self>, new: Option<&Self>) -> bool {
        let [before, after] =
            [old, new].map(|node| node.map(|node| (&node.metadata.labels, node.is_ready())));
        before != after
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    /// Raw, because a patch replaces the whole list.
    pub taints: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub conditions: Vec<Condition>,
    pub node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    pub kubelet_version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    pub node_selector_terms: Vec<NodeSelectorTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_fields: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

impl NodeSelector {
    /// Whether any term admits the node, or `None` if any part is not understood.
    pub fn admits(&self, node: &Node) -> Option<bool> {
        self.node_selector_terms.iter().try_fold(false, |any, term| Some(term.admits(node)? || any))
    }
}

impl NodeSelectorTerm {
    fn admits(&self, node: &Node) -> Option<bool> {
        if self.match_expressions.is_empty() && self.match_fields.is_empty() {
            return None;
        }
        let labels = self
            .match_expressions
            .iter()
            .map(|label| label.admits(node.metadata.label(&label.key)));
        let fields = self.match_fields.iter().map(|field| match field.key.as_str() {
            "metadata.name" => field.admits(Some(&node.metadata.name)),
            _ => None,
        });
        labels.chain(fields).try_fold(true, |all, admits| Some(admits? && all))
    }
}

impl Requirement {
    /// Whether a label with this value, or an absent one, meets it; `None` if it is not understood.
    pub fn admits(&self, value: Option<&str>) -> Option<bool> {
        let listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let compared = || {
            let bound: i64 = self.values.first()?.parse().ok()?;
            Some(value.and_then(|value| value.parse::<i64>().ok()).map(|number| number.cmp(&bound)))
        };
        match self.operator.as_str() {
            "In" | "NotIn" if self.values.is_empty() => None,
            "In" => Some(listed),
            "NotIn" => Some(!listed),
            "Exists" => Some(value.is_some()),
            "DoesNotExist" => Some(value.is_none()),
            "Gt" => Some(compared()?.is_some_and(|order| order.is_gt())),
            "Lt" => Some(compared()?.is_some_and(|order| order.is_lt())),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn admits(terms: Value) -> Option<bool> {
        let metadata = json!({ "name": "n1.example", "labels": { "host": "n1", "rack": "7" } });
        let node: Node = serde_json::from_value(json!({ "metadata": metadata })).unwrap();
        serde_json::from_value::<NodeSelector>(json!({ "nodeSelectorTerms": terms }))
            .unwrap()
            .admits(&node)
    }

    fn rule(key: &str, operator: &str, value: &str) -> Value {
        json!({ "key": key, "operator": operator, "values": [value] })
    }

    #[test]
    fn terms_are_alternatives_and_their_parts_are_all_needed() {
        let (right, wrong) = (rule("host", "In", "n1"), rule("rack", "Gt", "7"));
        assert_eq!(admits(json!([{ "matchExpressions": [right, wrong] }])), Some(false));
        assert_eq!(
            admits(json!([{ "matchExpressions": [wrong] }, { "matchExpressions": [right] }])),
            Some(true)
        );
        assert_eq!(
            admits(json!([{ "matchFields": [rule("metadata.name", "In", "n1.example")] }])),
            Some(true)
        );
    }

    #[test]
    fn what_is_not_understood_gives_no_answer() {
        assert_eq!(admits(json!([{ "matchExpressions": [rule("host", "Near", "n1")] }])), None);
        assert_eq!(admits(json!([{ "matchFields": [rule("spec.id", "In", "x")] }])), None);
        assert_eq!(admits(json!([{}])), None);
    }

    #[test]
    fn a_new_label_concerns_its_volumes_and_a_heartbeat_does_not() {
        let (old, mut new) = (Node::default(), Node::default());
        new.metadata.resource_version = "2".into();
        assert!(!Node::change_concerns_volumes(Some(&old), Some(&new)));
        new.metadata.labels.insert("zone".into(), "a".into());
        assert!(Node::change_concerns_volumes(Some(&old), Some(&new)));
    }
}
