//! Who runs a command, for the record.

use holystone_api::{Kind, Write};
use holystone_runtime::Client;
use serde_json::{Value, json};

const REVIEW: Kind = Kind {
    api_version: "authentication.k8s.io/v1",
    name: "SelfSubjectReview",
    plural: "selfsubjectreviews",
};

/// As the API server knows them. Not knowing is no reason to refuse the command.
pub async fn name(client: &Client) -> Option<String> {
    let review: Value = client.write_and_read(&Write::create(&REVIEW, json!({}))).await.ok()?;
    Some(review.pointer("/status/userInfo/username")?.as_str()?.to_owned())
}
