//! `holystone crds`

use std::io::Write;

use anyhow::Result;

pub fn run() -> Result<()> {
    for definition in holystone_api::crd::all_definitions() {
        write!(std::io::stdout(), "---\n{}", serde_saphyr::to_string(&definition)?)?;
    }
    Ok(())
}
