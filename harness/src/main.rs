//! The `rocedrill` command.

fn main() -> std::process::ExitCode {
    rocedrill::cli::main()
}
