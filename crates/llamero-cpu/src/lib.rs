//! The CPU back end of llamero.
