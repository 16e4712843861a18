//! `rocedrill list`.

use roce_spec::rules;

use super::{Error, Exit, print};

#[derive(clap::Args)]
pub(super) struct Args {
    /// What to list
    what: Listing,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Listing {
    Rules,
}

pub(super) fn run(args: Args) -> Result<Exit, Error> {
    let rows: Vec<(String, String)> = match args.what {
        Listing::Rules => {
            rules::all().map(|rule| (rule.id.into(), format!("{}  {}", rule.level(), rule.text))).collect()
        }
    };
    let width = rows.iter().map(|(id, _)| id.len()).max().unwrap_or(0);
    print(&rows.iter().map(|(id, rest)| format!("{id:width$}  {rest}\n")).collect::<String>())?;
    Ok(Exit::Success)
}
