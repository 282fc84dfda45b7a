//! A real control plane on loopback, driven through its command line.
