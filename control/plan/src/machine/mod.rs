//! What an admin declares about a machine.
