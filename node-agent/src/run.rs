//! `muster-agent run`: the monitor, the session and the applier, side by side.
