//! What every request and executor is given.

use std::sync::Arc;

use crate::{
    attestation::Attestor, ca::Ca, settings::Settings, state::Hub, streams::Streams,
    telemetry::Telemetry,
};

pub struct Control {
    pub hub: Hub,
    pub ca: Ca,
    pub attestor: Attestor,
    pub settings: Settings,
    /// Where clients on other machines reach the gRPC listener.
    pub endpoint: String,
    pub streams: Streams,
    pub telemetry: Arc<Telemetry>,
}
