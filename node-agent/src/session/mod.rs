//! The agent's identity, and its one stream to the control plane.
