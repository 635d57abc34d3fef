//! Model families for llamero.
