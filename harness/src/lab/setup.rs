//! `rocedrill lab setup`: everything that needs the network, done once.

use std::process::Command;

use super::{SERIES, agent, cache, kernel};
use crate::control::run;
use crate::target::TargetError;

const PACKAGES: [&str; 11] = [
    "qemu-system-x86",
    "busybox-static",
    "kmod",
    "xz-utils",
    "iproute2",
    "ibverbs-providers",
    "rdmacm-utils",
    // These build the agent.
    "gcc",
    "libc6-dev",
    "libibverbs-dev",
    "librdmacm-dev",
];

/// Installs the lab's Debian packages, and puts the agent and both kernels in the cache. It tells `progress` of each
/// step, and skips what is already done.
pub fn setup(mut progress: impl FnMut(&str)) -> Result<(), TargetError> {
    if run(Command::new("dpkg").arg("--print-architecture")).ok().as_deref().map(str::trim) != Some("amd64") {
        return Err(TargetError("`lab setup` needs Debian on amd64; a container of Debian 12 will do".into()));
    }
    let missing: Vec<&str> = PACKAGES.into_iter().filter(|package| !installed(package)).collect();
    if !missing.is_empty() {
        let list = missing.join(" ");
        progress(&format!("installing {list}"));
        apt(&["update"])
            .and_then(|()| apt(&[&["install", "--yes", "--no-install-recommends"], &missing[..]].concat()))
            .map_err(|error| TargetError(format!("{error}\ninstall them with `sudo apt-get install {list}`")))?;
    }
    for series in SERIES {
        progress(&format!("kernel {series}"));
        // Stale package lists name kernels that the mirror has dropped.
        kernel::fetch(series)
            .or_else(|error| apt(&["update"]).map_err(|_| error).and_then(|()| kernel::fetch(series)))?;
    }
    if agent::find().is_err() {
        progress("building the agent");
        agent::build()?;
    }
    progress(&format!("agent {}", agent::find()?.display()));
    progress(&format!("ready, in {}", cache::folder()?.display()));
    Ok(())
}

fn installed(package: &str) -> bool {
    let status = run(Command::new("dpkg-query").args(["--show", "--showformat=${db:Status-Status}\n", package]));
    status.is_ok_and(|status| status.lines().any(|line| line == "installed"))
}

fn apt(arguments: &[&str]) -> Result<(), TargetError> {
    run(Command::new("apt-get").args(arguments).env("DEBIAN_FRONTEND", "noninteractive")).map(drop)
}
