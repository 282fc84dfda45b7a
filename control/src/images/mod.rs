//! Node images.
