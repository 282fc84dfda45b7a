//! What a TPM adds to the server's work for one enrolment.

use std::time::Duration;

use anyhow::Result;
use muster_lab::{
    load::Server,
    machines::{Machine, TpmMaker},
};

use crate::report;

const NODES: u32 = 200;
const PATIENCE: Duration = Duration::from_secs(180);

pub async fn enrolment() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let maker = TpmMaker::new(dir.path().join("maker"))?;
    let chips = (0..NODES).map(|number| maker.make(&number.to_string()));
    let chips = chips.collect::<Result<Vec<_>>>()?;
    let ca = maker.ca_file().display().to_string();

    // One node at a time, as slow chips would otherwise make for smaller batches of writes.
    let mut costs = Vec::new();
    for has_tpm in [false, true] {
        let server = Server::start(&if has_tpm { vec!["--tpm-ca", &ca] } else { vec![] });
        let mut fleet = server.fleet();
        let before = server.usage().cpu;
        for chip in &chips {
            let _plugged = has_tpm.then(|| chip.plug(dir.path())).transpose()?;
            fleet.root = Some(dir.path().to_owned());
            fleet.boot(&Machine::hgx_h100(), "gpu", 1)?;
            fleet.wait_for_all("assigned", PATIENCE, |node| node.desired().is_some()).await?;
        }
        costs.push((server.usage().cpu - before) / NODES);
        let certified = server.muster("node show").matches("certified by").count();
        anyhow::ensure!(certified == usize::from(has_tpm) * chips.len(), "{certified} certified");
    }
    report::note("Server CPU for a node that enrols alone", report::show(costs[0]));
    let more = costs[1].saturating_sub(costs[0]);
    report::time("A TPM and its maker's certificate add", more, Duration::from_millis(1));
    Ok(())
}
