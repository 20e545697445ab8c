//! Analyses.

fn main() -> std::process::ExitCode {
    cytearc_cli::analyse::main(std::env::args_os()).into()
}
