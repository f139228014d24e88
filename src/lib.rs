//! offsetwatch is a Kafka proxy that tells you when a consumer loses or replays records.
//!
//! Its interfaces are the command line, the HTTP routes and the metrics. As a library it offers only
//! [`main`]. `docs/contributing.md` shows how the modules fit together.

// Without `main`, a fuzz build leaves out the code that no target reaches.
#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

mod capture;
mod cli;
mod client;
mod config;
mod conversation;
mod coverage;
mod engine;
#[cfg(fuzzing)]
pub mod fuzz;
#[cfg(all(test, not(fuzzing)))]
mod fuzz;
mod history;
mod http_client;
mod hub;
mod journal;
mod model;
mod output;
mod probe;
mod proxy;
mod queue;
mod recovery;
mod report;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod tls;
mod watcher;
mod wire;

#[cfg(not(fuzzing))]
pub use cli::main;
