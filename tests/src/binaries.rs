//! Where the built programs and libraries are.
