//! `holystone crds`

use std::io::Write;

use anyhow::Result;
use holystone_api::crd;

pub fn run() -> Result<()> {
    for definition in crd::definitions().into_iter().chain([crd::record_chains()]) {
        write!(std::io::stdout(), "---\n{}", serde_saphyr::to_string(&definition)?)?;
    }
    Ok(())
}
