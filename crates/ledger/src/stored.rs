//! A record as the API server has it. The signed text is in an annotation, so that it comes back byte for byte.

use holystone_api::record::{ErasureRecord, RecordSpec, Signed};
use holystone_api::{Kind, Meta, Object, Write, names};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::chain::{Statement, name_in};

/// Its `spec` is kept whole, whatever has been written to it.
#[derive(Clone, Debug, Deserialize)]
pub struct StoredRecord {
    pub metadata: Meta,
    #[serde(default)]
    pub spec: Value,
}

impl Object for StoredRecord {
    const KIND: &'static Kind = ErasureRecord::KIND;

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl StoredRecord {
    pub fn signed(&self) -> Option<Signed> {
        let text = self.metadata.annotation(names::STATEMENT)?;
        let signature = self.metadata.annotation(names::SIGNATURE).unwrap_or_default();
        Some(Signed::new(text.to_owned(), signature.to_owned()))
    }

    pub fn decoded(self) -> Option<ErasureRecord> {
        Some(ErasureRecord {
            spec: RecordSpec::deserialize(self.spec).ok()?,
            metadata: self.metadata,
        })
    }
}

/// Creates the record that was signed.
pub fn creation(signed: &Signed) -> Option<Write> {
    let Statement { chain, name, spec, .. } = Statement::unchecked(&signed.text)?;
    let mut labels = json!({ names::CHAIN: name_in(&chain) });
    if let Some(node) = spec["node"].as_str().filter(|_| spec["disk"].is_string()) {
        labels[names::NODE] = names::label_value(node).into();
    }
    let annotations = json!({ names::STATEMENT: signed.text, names::SIGNATURE: signed.signature });
    let metadata = json!({ "name": name, "labels": labels, "annotations": annotations });
    Some(Write::create(ErasureRecord::KIND, json!({ "metadata": metadata, "spec": spec })))
}
