//! Imports, reshaping and exports.

fn main() -> std::process::ExitCode {
    cytearc_cli::convert::main(std::env::args_os()).into()
}
