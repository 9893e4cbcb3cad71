//! A package that is a server of its own: the command that its Procfile names, and the wait until that listens.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use serde::Serialize;
use tokio::net::TcpStream;

use crate::Error;

/// The file's name, and the entry point that selects it.
pub const NAME: &str = "Procfile";
/// One that a builder has written, which needs no entry point.
const BUILT: &str = ".Procfile";
const LONGEST_START: Duration = Duration::from_secs(90);
const PORT_POLL: Duration = Duration::from_millis(2);

/// Runs `$1` below a first process that collects orphans, and does `$2` at SIGTERM. A shell has what
/// it runs in the background ignore SIGINT and SIGQUIT, which `env` undoes where it can.
const SUPERVISOR: &str = r#"trap "$2" TERM
env --default-signal true 2>/dev/null && reset='env --default-signal'
$reset /bin/sh -c "$1" &
while wait $!; status=$?; kill -0 $!; do :; done 2>/dev/null
exit $status"#;

/// Who gets the signal that stops an instance.
#[derive(Clone, Copy)]
pub enum Signalled {
    Group,
    FirstProcess,
}

/// What a runtime runs in place of a function.
#[derive(Debug, PartialEq, Serialize)]
pub struct Server {
    command: Vec<String>,
    /// The package's folder that has the Procfile.
    pub directory: PathBuf,
}

/// The command on the `web` line of a Procfile.
pub fn web_command(saved: &[u8]) -> Option<String> {
    let (text, ..) = encoding_rs::UTF_8.decode(saved);
    let mut entries = text.split(['\n', '\r']).filter_map(|line| line.split_once(':'));
    let (_, command) = entries.rfind(|(kind, _)| kind.trim() == "web")?;
    Some(command.trim().to_owned()).filter(|command| !command.is_empty())
}

impl Server {
    /// `None` if the package at `code` is to be loaded as a function or an app.
    pub fn find(
        code: &Path,
        entry_point: &str,
        signalled: Signalled,
    ) -> Result<Option<Self>, Error> {
        let name = match entry_point {
            NAME => NAME,
            "" if code.join(BUILT).is_file() => BUILT,
            _ => return Ok(None),
        };
        let below = fs::read_dir(code).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut folders = [code.to_owned()].into_iter().chain(below);
        let Some(directory) = folders.find(|folder| folder.join(name).is_file()) else {
            return Err(Error::Refused(format!(
                "The entry point is {NAME}, but the package has no such file."
            )));
        };
        let line = web_command(&fs::read(directory.join(name))?).ok_or_else(|| {
            Error::Refused(format!("The {NAME} has no line such as 'web: ./server --port $PORT'."))
        })?;
        let on_term = match signalled {
            Signalled::Group => ":",
            Signalled::FirstProcess => "trap : TERM; kill -TERM 0",
        };
        let command = ["/bin/sh", "-c", SUPERVISOR, "sh", &line, on_term].map(String::from).into();
        Ok(Some(Self { command, directory }))
    }
}

/// Returns the loopback address at which something takes connections to `port`, once something does.
/// `patience` is that of the whole load, which is to fail with this cause.
pub async fn listening(port: u16, patience: Duration) -> Result<SocketAddr, Error> {
    let (began, patience) = (Instant::now(), (patience * 3 / 4).min(LONGEST_START));
    while began.elapsed() < patience {
        for address in [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()] {
            // A socket that is given the very port which it calls connects to itself.
            let is_another = |it: TcpStream| io::Result::Ok(it.local_addr()? != address);
            if TcpStream::connect::<SocketAddr>(address).await.and_then(is_another).unwrap_or(false)
            {
                return Ok(address);
            }
        }
        tokio::time::sleep(PORT_POLL).await;
    }
    Err(Error::Refused(format!(
        "The server did not listen within {} s. It must listen on the port in the variable PORT, and not on one of its own choosing.",
        patience.as_secs()
    )))
}

/// Whether what listens on `port` does so on every address. Only then does it hear a second loopback address.
pub async fn is_on_every_address(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::new(127, 0, 0, 2), port)).await.is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_web_line_is_found_however_the_file_was_saved() {
        let text = "# web: no\r\nrelease: migrate\r\nweb:  serve --bind :$PORT é \r\n";
        let wide: Vec<u8> =
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [text.as_bytes(), &wide, "\u{feff}web:serve --bind :$PORT é".as_bytes()] {
            assert_eq!(web_command(saved).as_deref(), Some("serve --bind :$PORT é"));
        }
        assert_eq!([&b"worker: a"[..], b"web:\n"].map(web_command), [None, None]);
    }
}
