//! Reports to the recorder that a process is not traced, when that cannot be written to the spool.
//!
//! The process sends a datagram to an abstract Unix socket, which needs no disk space and no file
//! permission. Any user can list such sockets and send to them. So the socket's name holds only the
//! first half of the run's random name, and a message is accepted only if it holds the whole name.

use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::thread;
use std::time::Duration;

use cupti_safe::with_signals_blocked;

use crate::settings;

const MAX_BYTES: usize = 4096;

/// A process that uses CUDA and is not traced.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Untraced {
    /// The operating system's process id.
    pub pid: i64,
    /// The program's name.
    pub program: String,
    /// Why it is not traced.
    pub reason: String,
}

impl Untraced {
    /// Process `pid`, which runs `program`.
    pub fn new(pid: i64, program: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { pid, program: program.into(), reason: reason.into() }
    }
}

/// Receives reports from the processes of one run that cannot write to its spool.
#[derive(Debug)]
pub struct UntracedListener {
    socket: UnixDatagram,
    run: String,
}

impl UntracedListener {
    /// Listens for the processes whose [`Settings::run`](crate::Settings::run) is `run`.
    pub fn bind(run: &str) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&address(run)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, run: run.into() })
    }

    /// The messages that have come since the last call. It never waits.
    pub fn take(&self) -> Vec<Untraced> {
        const MOST_AT_ONCE: usize = 1024;
        let mut bytes = [0; MAX_BYTES];
        let receive = |_| {
            let length = self.socket.recv(&mut bytes).ok()?;
            Some(self.parse(&String::from_utf8_lossy(&bytes[..length])))
        };
        (0..MOST_AT_ONCE).map_while(receive).flatten().collect()
    }

    fn parse(&self, message: &str) -> Option<Untraced> {
        let mut parts = message.splitn(4, '\0');
        parts.next().filter(|run| *run == self.run)?;
        Some(Untraced::new(parts.next()?.parse().ok()?, parts.next()?, parts.next()?))
    }
}

fn address(run: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name([b"cuscope-", &run.as_bytes()[..run.len() / 2]].concat())
}

/// Reports that this process is not traced: to the recorder if there is one, and on stderr.
pub(crate) fn report_untraced(reason: &str) {
    if let Some(run) = settings::unchecked_run_name() {
        let process = cupti_safe::this_process();
        let program = process.name.unwrap_or_default();
        _ = send(&run, &format!("{run}\0{}\0{program}\0{reason}", process.pid));
    }
    warn(&format!("this process is not traced: {reason}"));
}

fn send(run: &str, message: &str) -> io::Result<usize> {
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(Duration::from_secs(2)))?;
    socket.send_to_addr(&message.as_bytes()[..message.len().min(MAX_BYTES)], &address(run)?)
}

/// Prints to stderr from a thread with all signals blocked. On the program's own thread, a closed
/// pipe or a full file would raise `SIGPIPE` or `SIGXFSZ` and kill the process.
pub(crate) fn warn(message: &str) {
    let print = || _ = io::stderr().write_all(format!("cuscope: {message}\n").as_bytes());
    thread::scope(|scope| {
        _ = with_signals_blocked(|| thread::Builder::new().spawn_scoped(scope, print));
    });
}
