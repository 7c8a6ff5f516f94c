pub async fn run_for_volumes(_context: &holystone_runtime::Context) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
pub async fn run_for_claims(_context: &holystone_runtime::Context) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
