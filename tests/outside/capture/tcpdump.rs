//! tcpdump, writing to a file. The benchmark shares it.

use std::io::{Read, Seek, SeekFrom};
use std::net::UdpSocket;
use std::process::Command;

use rustix::process::Signal;

use crate::support::outcome::Saved;
use crate::support::process::Process;
use crate::support::{ensure, eventually};

const LAST_WORDS: &[u8] = b"the end of the capture";

pub struct Tcpdump {
    process: Process,
    file: Saved,
    /// What it sends to itself is captured too.
    marker: UdpSocket,
}

impl Tcpdump {
    /// `options` name the interface, and `ports` are as in `9092 or 9093`.
    pub fn start(options: &str, ports: &str) -> Self {
        let (file, marker) = (Saved::new(""), UdpSocket::bind("127.0.0.1:0").unwrap());
        let filter = format!("udp port {} or tcp port ( {ports} )", marker.local_addr().unwrap().port());
        let arguments = format!("-Z root -U -B 65536 {options} -w {file} {filter}");
        let process = Process::start(Command::new("tcpdump").args(arguments.split(' ')));
        process.await_log("listening on");
        Self { process, file, marker }
    }

    /// Gives the file, once it has all that has been sent so far.
    pub fn finish(mut self) -> Saved {
        self.marker.send_to(LAST_WORDS, self.marker.local_addr().unwrap()).unwrap();
        eventually(|| {
            let (mut file, mut tail) = (std::fs::File::open(self.file.to_string()).unwrap(), Vec::new());
            file.seek(SeekFrom::Start(file.metadata().unwrap().len().saturating_sub(4 << 20))).unwrap();
            file.read_to_end(&mut tail).unwrap();
            ensure(tail.windows(LAST_WORDS.len()).rev().any(|it| it == LAST_WORDS), || "tcpdump is behind".into())
        });
        self.process.signal(Signal::INT);
        self.process.await_exit();
        assert!(self.process.stderr().contains("\n0 packets dropped by kernel"), "{}", self.process.stderr());
        self.file
    }
}
