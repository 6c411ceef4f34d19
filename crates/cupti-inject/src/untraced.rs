//! How a process that cannot write to the spool tells its recorder that it is not traced.
//!
//! It sends a datagram to an abstract socket, which needs no room on a disk and no permission. Any
//! user can see the socket's name, so that holds half of the run's name, and a message all of it.

use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{env, thread};

use cupti_safe::with_signals_blocked;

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

/// Hears from the processes of one run that cannot write to its spool.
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

/// Tells the recorder, if there is one, and the user that this process is not traced.
pub(crate) fn announce(reason: &str) {
    // The settings may be what is wrong, so they are not asked.
    if let Ok(run) = env::var("CUSCOPE_RUN") {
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

/// Prints from a thread that takes no signal: a closed pipe or a full file would raise one.
pub(crate) fn warn(message: &str) {
    let print = || _ = io::stderr().write_all(format!("cuscope: {message}\n").as_bytes());
    thread::scope(|scope| {
        _ = with_signals_blocked(|| thread::Builder::new().spawn_scoped(scope, print));
    });
}
