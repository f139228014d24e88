//! A child process whose output is collected, and which ends with its handle.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};

use super::{ensure, eventually, port_of};

type Lines = Arc<Mutex<Vec<String>>>;

pub struct Process {
    name: String,
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Lines,
    stderr: Lines,
    readers: Vec<JoinHandle<()>>,
    answers_taken: usize,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        keep_panics();
        let name = format!("{command:?}");
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let (stdout, stderr) = (Lines::default(), Lines::default());
        let readers =
            vec![collect(child.stdout.take().unwrap(), &stdout), collect(child.stderr.take().unwrap(), &stderr)];
        Self { name, stdin: child.stdin.take(), child, stdout, stderr, readers, answers_taken: 0 }
    }

    /// One of the programs in `lab/README.md`. `arguments` are split at spaces, but not at tabs.
    pub fn lab(arguments: &str) -> Self {
        Self::start(lab_command().args(arguments.split(' ').filter(|word| !word.is_empty())))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> Vec<String> {
        self.stdout.lock().unwrap().clone()
    }

    /// For a program that prints too much to copy it all at each look.
    pub fn stdout_after(&self, lines: usize) -> Vec<String> {
        self.stdout.lock().unwrap()[lines..].to_vec()
    }

    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().join("\n")
    }

    /// Sends a lab command to a program whose answers nobody asks for.
    pub fn tell(&mut self, command: &str) {
        writeln!(self.stdin.as_mut().unwrap(), "{command}").unwrap();
    }

    /// Sends a lab command, and gives the text after `ok` or `failed`.
    #[track_caller]
    pub fn try_ask(&mut self, command: &str) -> Result<String, String> {
        self.tell(command);
        let is_answer = |line: &String| line.starts_with("ok") || line.starts_with("failed");
        let taken = self.answers_taken;
        let answer =
            self.await_output(command, |lines| lines.iter().filter(|line| is_answer(line)).nth(taken).cloned());
        self.answers_taken += 1;
        answer.strip_prefix("ok").map(|value| value.trim().to_owned()).ok_or(answer)
    }

    #[track_caller]
    pub fn ask(&mut self, command: &str) -> String {
        self.try_ask(command).unwrap_or_else(|failure| panic!("{command}: {failure}"))
    }

    #[track_caller]
    pub fn await_line(&mut self, start: &str) {
        self.await_output(start, |lines| lines.iter().any(|line| line.starts_with(start)).then_some(()));
    }

    #[track_caller]
    pub fn await_record(&mut self, partition: i32, offset: i64) {
        let line = format!("record {partition} {offset}");
        self.await_output(&line, |lines| lines.contains(&line).then_some(()));
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(|| ensure(self.stderr().contains(text), || format!("no `{text}` in the log")));
    }

    /// The offsets that a lab consumer handed to its application, in order.
    pub fn records(&self, partition: i32) -> Vec<i64> {
        let start = format!("record {partition} ");
        self.stdout().iter().filter_map(|line| line.strip_prefix(&start)?.parse().ok()).collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Afterwards its output is complete.
    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        let status = eventually(|| self.child.try_wait().unwrap().ok_or(format!("{} still runs", self.name)));
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
        status
    }

    /// Lab programs close cleanly when their input ends.
    #[track_caller]
    pub fn close(&mut self) {
        self.stdin = None;
        self.await_exit();
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        self.await_exit();
    }

    /// The `brokers` to which it has a socket open. Linux only.
    pub fn connections_to(&self, brokers: &[String]) -> Vec<String> {
        let process = procfs::process::Process::new(self.pid() as i32).unwrap();
        let inode = |descriptor: procfs::process::FDInfo| match descriptor.target {
            procfs::process::FDTarget::Socket(inode) => Some(inode),
            _ => None,
        };
        let own: Vec<u64> = process.fd().unwrap().flatten().filter_map(inode).collect();
        let sockets = [process.tcp().unwrap(), process.tcp6().unwrap_or_default()].concat();
        let ports: Vec<u16> = sockets
            .iter()
            .filter(|socket| own.contains(&socket.inode))
            .map(|socket| socket.remote_address.port())
            .collect();
        assert!(!ports.is_empty(), "{} has no connection at all", self.name);
        brokers.iter().filter(|broker| ports.contains(&port_of(broker))).cloned().collect()
    }

    /// How many it has open. Linux only.
    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    /// User and system time, of all threads. Linux only.
    #[allow(dead_code, reason = "for the benchmarks")]
    pub fn cpu_seconds(&self) -> f64 {
        let stat = procfs::process::Process::new(self.pid() as i32).unwrap().stat().unwrap();
        (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64
    }

    /// The most memory that it has held so far. Linux only.
    pub fn peak_memory_bytes(&self) -> u64 {
        self.status().vmhwm.unwrap() * 1024
    }

    /// What it holds now, apart from pages of its program. Linux only.
    pub fn heap_bytes(&self) -> u64 {
        self.status().rssanon.unwrap() * 1024
    }

    /// The peak, without the pages of its program, whose number depends on the kernel's page cache. Linux only.
    pub fn peak_heap_bytes(&self) -> u64 {
        let status = self.status();
        (status.vmhwm.unwrap() - status.rssfile.unwrap()) * 1024
    }

    fn status(&self) -> procfs::process::Status {
        procfs::process::Process::new(self.pid() as i32).and_then(|process| process.status()).unwrap()
    }

    #[track_caller]
    fn await_output<T>(&mut self, what: &str, find: impl Fn(&[String]) -> Option<T>) -> T {
        let found = eventually(|| {
            let has_ended = self.readers.first().is_none_or(JoinHandle::is_finished);
            match find(&self.stdout.lock().unwrap()) {
                None if !has_ended => Err(format!("nothing for `{what}` from {}", self.name)),
                found => Ok(found),
            }
        });
        found.unwrap_or_else(|| panic!("{} ended before `{what}`", self.name))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- {}", self.name);
            for lines in [&self.stdout, &self.stderr] {
                let lines = lines.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
                lines[lines.len().saturating_sub(12)..].iter().for_each(|line| eprintln!("{line:.600}"));
            }
            // A log that is cut to its end should still have the cause.
            LAST_PANIC.with_borrow(|cause| eprintln!("--- failed: {cause:.1500}"));
        }
    }
}

thread_local!(static LAST_PANIC: std::cell::RefCell<String> = const { std::cell::RefCell::new(String::new()) });

fn keep_panics() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            LAST_PANIC.set(panic.to_string());
            print(panic);
        }));
    });
}

pub fn lab_command() -> Command {
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/lab/run"))
}

fn collect(pipe: impl Read + Send + 'static, lines: &Lines) -> JoinHandle<()> {
    let lines = lines.clone();
    std::thread::spawn(move || {
        for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
            lines.lock().unwrap().push(String::from_utf8_lossy(&line).into_owned());
        }
    })
}
