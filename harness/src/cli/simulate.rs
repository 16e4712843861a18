//! `rocedrill simulate`.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use roce_spec::fabric::{Fabric, Outcome};

use super::{Error, Exit, print};
use crate::pcap::PcapWriter;
use crate::simulate::{self, SCENARIOS};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A built-in scenario or a TOML file; with none, the built-in ones are listed
    scenario: Option<PathBuf>,
    /// Change a setting, as in hosts.sender.count=100 or dcqcn.profile=nvidia
    #[arg(long, value_name = "KEY=VALUE", requires = "scenario")]
    set: Vec<String>,
    /// Write NAME.svg, NAME.csv and NAME.pcap here
    #[arg(long, value_name = "DIR", requires = "scenario")]
    out: Option<PathBuf>,
    /// The bytes of each frame that the pcap keeps
    #[arg(long, value_name = "BYTES", default_value_t = 128, value_parser = clap::value_parser!(u32).range(96..=262_144))]
    snap: u32,
    /// Print the scenario's file, to start your own from
    #[arg(long, requires = "scenario", conflicts_with_all = ["set", "out"])]
    show: bool,
}

pub(super) fn run(args: Args) -> Result<Exit, Error> {
    let Some(path) = &args.scenario else { return list() };
    let text = match path.to_str().and_then(simulate::built_in) {
        Some(text) => text.into(),
        None => crate::file::read_text(path)
            .map_err(|error| Error(format!("{error}; `rocedrill simulate` lists the built-in scenarios")))?,
    };
    if args.show {
        return print(&text).map(|()| Exit::Success);
    }
    let scenario = simulate::load(&text, &args.set).map_err(Error::at(path))?;
    let fabric = Fabric::new(&scenario).map_err(Error::at(path))?;
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let Some(folder) = &args.out else {
        return print(&simulate::summary(&fabric.run(|_, _| {})?)).map(|()| Exit::Success);
    };

    crate::file::make_folder(folder)?;
    let [svg, csv, pcap] = ["svg", "csv", "pcap"].map(|extension| folder.join(format!("{name}.{extension}")));
    let tapped = scenario.capture.is_some();
    let outcome = if tapped { run_captured(fabric, &pcap, args.snap)? } else { fabric.run(|_, _| {})? };
    fs::write(&svg, simulate::plot(&name, &outcome).map_err(Error::at(&svg))?).map_err(Error::at(&svg))?;
    fs::write(&csv, simulate::csv(&outcome)).map_err(Error::at(&csv))?;
    let pcap = if tapped { pcap.display().to_string() } else { "no pcap, as `capture` names no link".into() };
    print(&format!("{}wrote        {}, {} and {pcap}\n", simulate::summary(&outcome), svg.display(), csv.display()))?;
    Ok(Exit::Success)
}

fn list() -> Result<Exit, Error> {
    for (name, text) in SCENARIOS {
        print(&format!("{name:17}  {}\n", simulate::load(text, &[""; 0]).map_err(Error)?.description))?;
    }
    Ok(Exit::Success)
}

fn run_captured(fabric: Fabric, path: &Path, snap_len: u32) -> Result<Outcome, Error> {
    let file = BufWriter::new(File::create(path).map_err(Error::at(path))?);
    let mut pcap = PcapWriter::new(file, snap_len).map_err(Error::at(path))?;
    let mut failure = None;
    let outcome = fabric.run(|at, frame| {
        if failure.is_none() {
            failure = pcap.write(at, frame).err();
        }
    })?;
    failure.map_or_else(|| pcap.finish(), Err).map_err(Error::at(path))?;
    Ok(outcome)
}
