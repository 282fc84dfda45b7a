//! A hand-written config against measured hardware.
