//! Makes the machine what its assignment says.
