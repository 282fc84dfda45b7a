//! Dialling the control plane.
