//! Tensors, graphs, buffers and back-end traits for llamero.
