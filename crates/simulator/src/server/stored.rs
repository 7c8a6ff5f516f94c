//! One version of one object.

use std::any::Any;
use std::cell::OnceCell;

use holystone_api::{Kind, Object};
use holystone_runtime::simulation::Bytes;
use serde_json::Value;

pub struct Stored {
    pub kind: &'static Kind,
    pub key: String,
    pub json: Value,
    bytes: OnceCell<Bytes>,
    view: OnceCell<Option<Box<dyn Any>>>,
}

impl Stored {
    pub fn new(kind: &'static Kind, json: Value) -> Self {
        let text = |field| json["metadata"][field].as_str().unwrap_or_default();
        let key = holystone_api::key(text("namespace"), text("name"));
        Self { kind, key, json, bytes: OnceCell::new(), view: OnceCell::new() }
    }

    pub fn bytes(&self) -> Bytes {
        self.bytes.get_or_init(|| encode(&self.json)).clone()
    }

    /// `None` if it is of another kind. The simulator uses one view of each kind, which is decoded once.
    pub fn view<T: Object>(&self) -> Option<&T> {
        if !self.is(T::KIND) {
            return None;
        }
        let decode = || T::deserialize(&self.json).ok().map(|view| Box::new(view) as Box<dyn Any>);
        self.view.get_or_init(decode).as_ref()?.downcast_ref()
    }

    pub fn is(&self, kind: &Kind) -> bool {
        self.kind.plural == kind.plural
    }

    pub fn metadata(&self) -> &Value {
        &self.json["metadata"]
    }
}

pub fn encode(json: &Value) -> Bytes {
    serde_json::to_vec(json).unwrap_or_default().into()
}
