//! The command line as a whole: its commands, and what is added to many of them at once.

mod dialect;
mod lacking;
#[cfg(test)]
mod reference;

use std::ffi::OsString;
use std::path::Path;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use fissile_environments::native;

use crate::client::{self, Drafting};
use crate::{output, server};

/// One to a line. Each is shown in the help of its command.
const EXAMPLES: &str = include_str!("examples.txt");
const EXAMPLE_WIDTH: usize = 72;
const MOST_EXAMPLES: usize = 4;
/// The commands whose `create` takes `--spec` and `--dry`.
const DRAFTED: [&str; 11] = [
    "alias",
    "canary",
    "configmap",
    "environment",
    "function",
    "httptrigger",
    "mqtrigger",
    "package",
    "secret",
    "timetrigger",
    "watch",
];

/// Runs functions on demand, behind a fast router.
#[derive(Parser)]
#[command(name = "fissile", version, args_override_self = true)]
pub struct Cli {
    #[command(flatten)]
    pub global: client::GlobalOptions,
    /// 0 shows no progress, and 2 also names the server
    #[arg(short, long, global = true, value_name = "LEVEL", default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=2), display_order = 1000)]
    pub verbosity: u8,
    #[command(subcommand)]
    pub command: Command,
    #[arg(skip)]
    pub drafting: Option<Drafting>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the whole platform on this machine
    Serve(Box<server::Serve>),
    /// Have this machine's server load its binary and its settings again, without missing a request
    #[command(visible_alias = "reload")]
    Upgrade(server::Upgrade),
    #[command(flatten)]
    Client(client::Command),
    /// Print a script with which a shell completes commands and flags
    Completion { shell: clap_complete::Shell },
    /// Run a router for a cluster, or for the `fissile serve` at FISSILE_URL
    Router(server::Standalone),
    /// Run a cluster's executor
    Executor(server::ClusterExecutor),
    /// Run a cluster's control service
    Control(server::ClusterControl),
    /// Run a cluster's timers, queue triggers, watches and async calls
    Triggers(server::ClusterTriggers),
    /// Send the logs of a node's function pods to InfluxDB, or on by OTLP
    Logger(server::Logger),
    /// Be the runtime of an instance whose function is a program: go, rust or binary
    #[command(hide = true)]
    Runtime { kind: native::Kind },
}

/// The first word is the program's name.
pub fn parse(words: Vec<OsString>) -> Result<Cli, clap::Error> {
    let command = grammar();
    let words = dialect::translate(&command, words)?;
    let matches = command.try_get_matches_from(words)?;
    let mut leaf = &matches;
    while let Some((_, inner)) = leaf.subcommand() {
        leaf = inner;
    }
    let is_on = |flag| matches!(leaf.try_get_one(flag), Ok(Some(true)));
    let drafting = (is_on("spec") || is_on("dry")).then(|| Drafting::from_arg_matches(leaf));
    Ok(Cli { drafting: drafting.transpose()?, ..Cli::from_arg_matches(&matches)? })
}

/// That of `serve --settings`. Its variables may be what makes the rest of the words right.
pub fn settings_file(words: &[OsString]) -> Option<std::path::PathBuf> {
    let lenient =
        words.iter().any(|word| word == "serve").then(|| grammar().ignore_errors(true))?;
    let matches = lenient.try_get_matches_from(words).ok()?;
    matches.subcommand_matches("serve")?.get_one("settings").cloned()
}

/// For the name that the program was called by.
pub fn print_completion(shell: clap_complete::Shell) {
    let called = std::env::args_os().next().unwrap_or_default();
    let name = Path::new(&called).file_name().and_then(|name| name.to_str()).unwrap_or("fissile");
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut grammar(), name, &mut script);
    output::write(&script);
}

fn grammar() -> clap::Command {
    let plain = Cli::command();
    let examples: Vec<_> = EXAMPLES.lines().map(|line| (path_of(&plain, line), line)).collect();
    complete(plain, &[], &examples)
}

/// The proper names of the commands that an example starts with.
fn path_of(mut command: &clap::Command, example: &str) -> Vec<String> {
    let step = |word| {
        command = command.find_subcommand(word)?;
        Some(command.get_name().into())
    };
    example.split(' ').skip(1).map_while(step).collect()
}

fn complete(
    command: clap::Command,
    path: &[&str],
    examples: &[(Vec<String>, &str)],
) -> clap::Command {
    let command = match path {
        ["serve" | "router"] => command.mut_args(with_variable),
        [kind, "create" | "run-container"] if DRAFTED.contains(kind) => with_drafting(command),
        ["deploy"] => with_drafting(command),
        ["function", "update" | "update-container"] => {
            with_drafting(command).mut_arg("dry", |dry| dry.hide(true))
        }
        _ => command,
    };
    let is_below =
        |of: &[String]| of.len() >= path.len() && of.iter().zip(path).all(|(a, b)| a == b);
    let own = examples.iter().filter(|(of, _)| is_below(of)).take(MOST_EXAMPLES);
    let own: String = own.map(|(_, line)| format!("\n  {}", folded(line))).collect();
    let command =
        if own.is_empty() { command } else { command.after_help(format!("Examples:{own}")) };
    command.mut_subcommands(|inner| {
        let name = inner.get_name().to_owned();
        complete(inner, &[path, &[name.as_str()]].concat(), examples)
    })
}

/// Help is wrapped at the terminal's width, which would make two commands of one.
fn folded(example: &str) -> String {
    let (mut text, mut column) = (String::new(), 0);
    for part in example.split(" --") {
        if column > 0 && column + part.len() > EXAMPLE_WIDTH {
            (text, column) = (text + " \\\n    ", 4);
        }
        text += if text.is_empty() { "" } else { " --" };
        (text, column) = (text + part, column + part.len() + 3);
    }
    text
}

fn with_drafting(command: clap::Command) -> clap::Command {
    Drafting::augment_args(command).next_help_heading(None)
}

/// `--router-addr` gets `FISSILE_ROUTER_ADDR`. An empty variable counts as unset.
fn with_variable(flag: clap::Arg) -> clap::Arg {
    let Some(long) = flag.get_long().filter(|_| flag.get_env().is_none()) else { return flag };
    let name = format!("FISSILE_{}", long.to_uppercase().replace('-', "_"));
    if std::env::var_os(&name).is_some_and(|value| value.is_empty()) {
        return flag;
    }
    let is_switch = matches!(flag.get_action(), ArgAction::SetTrue);
    let flag = flag.env(name).hide_env_values(true);
    if is_switch { flag.value_parser(BoolishValueParser::new()) } else { flag }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grammar_is_consistent() {
        grammar().debug_assert();
    }

    #[test]
    fn every_example_parses() {
        for example in EXAMPLES.lines() {
            let words = shlex::split(example.split(" > ").next().unwrap()).unwrap();
            if let Err(error) = parse(words.into_iter().map(Into::into).collect()) {
                panic!("{example}\n{error}");
            }
        }
    }

    #[test]
    fn every_command_has_an_example() {
        fn visit(command: &clap::Command, path: &str) {
            assert!(command.get_after_help().is_some(), "{path} has none");
            for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
                visit(inner, &format!("{path} {}", inner.get_name()));
            }
        }
        visit(&grammar(), "fissile");
    }
}
