//! Images and the networks that machines boot from.
