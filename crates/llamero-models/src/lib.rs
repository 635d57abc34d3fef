//! Model families for llamero.

pub mod checkpoint;
