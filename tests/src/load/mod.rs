//! Many agents in one process, on the agent's own session code.
