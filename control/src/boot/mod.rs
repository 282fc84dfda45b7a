//! Network boot.
