#[derive(clap::Args)]
#[group(id = "recovery-flags")]
pub struct Flags {}
pub async fn run(_context: &holystone_runtime::Context, _flags: &Flags) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
