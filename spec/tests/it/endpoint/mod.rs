//! The reference endpoint, through its public interface.

mod alone;
mod node;
mod pair;
