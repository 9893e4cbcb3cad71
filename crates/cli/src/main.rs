//! The `fissile` binary: the servers, and the commands that talk to them.

mod client;
mod folders;
mod grammar;
mod output;
mod server;
mod values;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use fissile_environments::native;
use grammar::{Cli, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    let applied =
        grammar::settings_file(&words).map_or(Ok(()), |file| server::apply_settings(&file));
    let outcome = applied.and_then(|()| match grammar::parse(words) {
        Ok(cli) => run(cli),
        Err(error) => match error.render().to_string().strip_prefix("error: ") {
            Some(message) => Err(anyhow!("{}", message.trim_end())),
            None => {
                let is_lost =
                    error.print().is_err_and(|error| error.kind() != ErrorKind::BrokenPipe);
                Ok(ExitCode::from(u8::from(is_lost || error.use_stderr())))
            }
        },
    });
    outcome.unwrap_or_else(|error| {
        if !server::report_failure(&error) {
            output::complain(&error);
        }
        ExitCode::FAILURE
    })
}

fn run(Cli { command, global, verbosity, drafting }: Cli) -> Result<ExitCode> {
    output::set_verbosity(verbosity);
    match command {
        Command::Serve(serve) => serve.run()?,
        Command::Upgrade(upgrade) => upgrade.run()?,
        Command::Router(router) => server::run(router.run())?,
        Command::Executor(executor) => server::run(executor.run())?,
        Command::Control(control) => server::run(control.run())?,
        Command::Triggers(triggers) => server::run(triggers.run())?,
        Command::Logger(logger) => server::run(logger.run())?,
        Command::Runtime { kind } => return Ok(native::run(kind)?),
        Command::Completion { shell } => grammar::print_completion(shell),
        Command::Client(command) => client::run(command, global, drafting)?,
    }
    Ok(ExitCode::SUCCESS)
}
