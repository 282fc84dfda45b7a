//! BMC emulators.
