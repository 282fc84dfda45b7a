//! Declared machines on their way in.

mod columns;
mod row;
pub mod sheet;
