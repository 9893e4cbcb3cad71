//! The `fissile` binary: the servers, and the commands that talk to them.

mod client;
mod folders;
mod output;
mod server;
mod values;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs functions on demand, behind a fast router.
#[derive(Parser)]
#[command(name = "fissile", version)]
struct Cli {
    /// The namespace of the resources
    #[arg(
        short,
        long,
        global = true,
        env = "FISSION_DEFAULT_NAMESPACE",
        default_value = "default"
    )]
    namespace: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the whole platform on this machine
    Serve(server::Serve),
    /// Run one more router for a `fissile serve`, found by FISSILE_URL and FISSILE_TOKEN
    Router(server::Standalone),
    #[command(flatten)]
    Client(client::Command),
}

fn main() -> ExitCode {
    let outcome = match Cli::try_parse() {
        Ok(Cli { command: Command::Serve(serve), .. }) => server::run(serve.run()),
        Ok(Cli { command: Command::Router(router), .. }) => server::run(router.run()),
        Ok(Cli { command: Command::Client(command), namespace }) => client::run(command, namespace),
        Err(error) => match error.render().to_string().strip_prefix("error: ") {
            Some(message) => Err(anyhow::anyhow!("{}", message.trim_end())),
            None => return ExitCode::from(u8::from(error.print().is_err() || error.use_stderr())),
        },
    };
    outcome.map_or_else(
        |error| {
            output::complain(&error);
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
