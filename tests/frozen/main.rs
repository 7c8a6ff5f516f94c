//! What the first release stored, printed and accepted. Every later build must read it with the
//! same meaning, and may add to it but not change it. docs/lab.md says where the files came from.

#[path = "../common/mod.rs"]
mod common;
mod compare;
mod eraser;
mod flags;
mod metrics;
mod packaging;
mod printed;
#[path = "../agent/site.rs"]
mod site;
mod stored;
mod types;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use holystone_lab::{Group, Options, Suite, tests};
use serde_json::Value;

fn main() -> ExitCode {
    // With no controllers, objects stay as they are loaded.
    let options = Options::control_plane()
        .without_controller_manager()
        .api_server_flag("--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection");
    let with_crds = async |cluster| common::install_crds(&cluster).await.map(|()| cluster);
    let cluster = tests!(
        Group::with_setup("cluster", options, with_crds).concurrency(1),
        printed::old_objects_are_accepted_and_described_as_before,
        metrics::every_series_is_still_served,
    );
    Suite::new()
        .test("stored::objects_are_read_as_before", stored::objects_are_read_as_before)
        .test("stored::the_schemas_keep_every_field", stored::the_schemas_keep_every_field)
        .test("eraser::old_reports_are_read_whole", eraser::old_reports_are_read_whole)
        .test("eraser::json_output_keeps_its_fields", eraser::json_output_keeps_its_fields)
        .test("eraser::old_pods_command_lines_parse", eraser::old_pods_command_lines_parse)
        .test("flags::every_flag_is_still_there", flags::every_flag_is_still_there)
        .test("compare::finds_what_was_dropped", compare::finds_what_was_dropped)
        .test("packaging::one_package_has_binaries", packaging::one_package_has_binaries)
        .group(cluster)
        .run()
}

fn frozen_path(name: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen/f7524e4").join(name)
}

fn frozen_text(name: impl AsRef<Path>) -> Result<String> {
    let path = frozen_path(name);
    std::fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))
}

fn frozen_json(name: impl AsRef<Path>) -> Result<Value> {
    Ok(serde_json::from_str(&frozen_text(name)?)?)
}

/// The elements of a list that must not be empty, so that a loop over it checks something.
fn items(list: &Value) -> Result<&Vec<Value>> {
    list.as_array().filter(|items| !items.is_empty()).with_context(|| format!("no list: {list}"))
}

/// Each holds the `objects` around one volume at one moment, and what the release made of them.
fn cases() -> Result<Vec<(PathBuf, Value)>> {
    let mut cases = Vec::new();
    for file in std::fs::read_dir(frozen_path("cases"))? {
        let name = Path::new("cases").join(file?.file_name());
        cases.push((name.clone(), frozen_json(name)?));
    }
    anyhow::ensure!(!cases.is_empty(), "there are no cases");
    cases.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(cases)
}
