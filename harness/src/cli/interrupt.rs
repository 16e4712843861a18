//! Ctrl-C, as a flag that a long command looks at so that it can keep its results.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::{Error, Exit};

/// A flag that the first Ctrl-C or SIGTERM sets. A second Ctrl-C ends the process at once.
pub(super) fn watch() -> Result<Arc<AtomicBool>, Error> {
    let interrupted = Arc::clone(&crate::control::INTERRUPTED);
    flag::register_conditional_shutdown(SIGINT, Exit::Undecided as i32, Arc::clone(&interrupted))?;
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, Arc::clone(&interrupted))?;
    }
    Ok(interrupted)
}
