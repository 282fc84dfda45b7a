//! Virtual machines that boot from the network.
