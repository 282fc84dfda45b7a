//! Vendors' sheets of machines.
