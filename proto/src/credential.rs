//! Join tokens and API keys.
