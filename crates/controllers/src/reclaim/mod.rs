#[derive(clap::Args)]
#[group(id = "reclaim-flags")]
pub struct Flags {}
pub async fn run(
    _context: &holystone_runtime::Context,
    _namespace: &str,
    _flags: &Flags,
) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
