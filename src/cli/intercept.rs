//! `offsetwatch intercept`: puts the redirect for transparent mode in place, or takes it away.

use std::io::{self, Write};

use super::Failure;
use crate::config::{ConfigError, PortRange};
use crate::proxy::intercept::{self, Direct, Kind, Redirect};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Redirect this network namespace's outgoing Kafka connections; replaces an earlier install
    #[command(
        after_help = "Example:\n  offsetwatch intercept install --ports 9092-9094 --to-port 19092 --exempt-uid 1337\n\n\
                      A network namespace has one rule. `run --intercept-ports` replaces this one,\n\
                      and a second proxy with that flag is refused."
    )]
    Install {
        /// The brokers' ports
        #[arg(long, required = true, value_delimiter = ',', value_name = "PORT[,A-B]")]
        ports: Vec<PortRange>,
        /// The port on which `run --transparent` listens
        #[arg(long, default_value_t = 19092, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
        to_port: u16,
        /// The user that offsetwatch runs as; applications must run as another
        #[arg(long, value_name = "UID")]
        exempt_uid: u32,
        /// Print the nftables rules and change nothing
        #[arg(long)]
        print: bool,
    },
    /// Remove the redirect, if there is one
    Remove,
}

pub fn run(action: Action) -> Result<(), Failure> {
    let report = match action {
        Action::Install { ports, to_port, exempt_uid, print } => {
            let ports = ports.into_iter().map(|ports| ports.0).collect();
            let redirect = Redirect { ports, to_port, uid: exempt_uid, kind: Kind::ByHand };
            if redirect.covers(to_port) {
                return Err(ConfigError::new(format!("--ports must not include --to-port ({to_port})")).into());
            }
            if print { redirect.script() } else { install(&redirect)? }
        }
        Action::Remove => {
            intercept::remove().map_err(Failure::at_run_time)?;
            "New connections go straight to the brokers. Those through offsetwatch may drop, and clients then reconnect.\n".to_owned()
        }
    };
    // The rules are in place whether or not anyone reads this.
    _ = io::stdout().write_all(report.as_bytes());
    Ok(())
}

fn install(redirect: &Redirect) -> Result<String, Failure> {
    redirect.install().map_err(Failure::at_run_time)?;
    let mut report =
        format!("New connections are redirected to port {}, except those of uid {}.\n", redirect.to_port, redirect.uid);
    match redirect.direct_connections() {
        Ok(direct) if direct.is_empty() => {}
        Ok(direct) => {
            report +=
                &format!("{} connection(s) were already open and stay direct, unseen by offsetwatch:\n", direct.len());
            report.extend(direct.iter().map(|Direct { from, to, uid }| format!("  {from} -> {to} (uid {uid})\n")));
            report += "Restart their applications, or make each reconnect with: ss -K src FROM dst TO\n";
        }
        Err(error) => {
            report += &format!("Connections that were already open stay direct; they could not be listed: {error}\n")
        }
    }
    Ok(report)
}
