//! A sidecar, and behind it one member of each group.

use std::collections::BTreeSet;
use std::process::Command;

use super::{Group, Library, Pace, Protocol, Setup};
use crate::support::kafka::consumer;
use crate::support::offsetwatch::Offsetwatch;
use crate::support::process::Process;
use crate::support::unique;

pub struct Pod {
    pub sidecar: Offsetwatch,
    /// In the order of the groups.
    members: Vec<Member>,
}

struct Member {
    process: Process,
    lines_read: usize,
    assignment: BTreeSet<usize>,
    received: usize,
    allowed: usize,
}

impl Pod {
    pub fn start(setup: &Setup, arguments: &str, topic: &str, groups: &[Group], slot: usize) -> Self {
        let arguments = format!("{arguments} --instance {}", unique("pod"));
        let sidecar = Offsetwatch::gateway_with(Command::new(&setup.program), &setup.bootstrap, &arguments);
        let mut pod = Self { sidecar, members: Vec::new() };
        pod.start_members(setup, topic, groups, slot);
        pod
    }

    pub fn start_members(&mut self, setup: &Setup, topic: &str, groups: &[Group], slot: usize) {
        let limit = if setup.pace == Pace::FarBehind { "limit=1" } else { "" };
        let start = |Group { name, client, .. }: &Group| {
            let settings =
                format!("group={name} client={name} reset=latest commit=auto isolation.level=read_committed");
            let process = consumer(
                &client_of(setup, *client, slot),
                &self.sidecar.address,
                topic,
                &format!("{settings} {limit}"),
            );
            Member { process, lines_read: 0, assignment: BTreeSet::new(), received: 0, allowed: 1 }
        };
        self.members = groups.iter().map(start).collect();
    }

    /// The application closes, and then its sidecar gets SIGTERM.
    pub fn stop(&mut self) {
        std::thread::scope(|scope| {
            self.members.iter_mut().for_each(|member| _ = scope.spawn(|| member.process.close()))
        });
        self.sidecar.stop();
    }

    pub fn kill(&mut self) {
        self.sidecar.process.kill();
        self.kill_members();
    }

    pub fn kill_members(&mut self) {
        self.members.iter_mut().for_each(|member| member.process.kill());
    }

    /// Takes in what the members have printed since the last time.
    pub fn collect(&mut self, groups: &mut [Group]) {
        for (member, group) in self.members.iter_mut().zip(groups) {
            for line in member.process.stdout_after(member.lines_read) {
                member.lines_read += 1;
                let partitions =
                    |list: &str| Vec::from_iter(list.split(',').map(|each| each.parse::<usize>().unwrap()));
                match line.split(' ').collect::<Vec<_>>()[..] {
                    ["record", partition, offset] => {
                        group.received[partition.parse::<usize>().unwrap()].insert(offset.parse().unwrap());
                        member.received += 1;
                    }
                    ["assigned", list] => member.assignment.extend(partitions(list)),
                    ["revoked", list] => partitions(list).iter().for_each(|each| _ = member.assignment.remove(each)),
                    _ => {}
                }
            }
        }
    }

    /// Lets each member that has used up its allowance take some more records.
    pub fn allow(&mut self, records: usize) {
        for member in self.members.iter_mut().filter(|member| member.received == member.allowed) {
            member.process.tell(&format!("allow {records}"));
            member.allowed += records;
        }
    }

    pub fn awaits_allowance(&self) -> bool {
        self.members.iter().all(|member| member.received == member.allowed)
    }

    pub fn assignment(&self, group: usize) -> &BTreeSet<usize> {
        &self.members[group].assignment
    }

    /// How many records each member has been handed.
    pub fn counts(&self) -> impl Iterator<Item = usize> {
        self.members.iter().map(|member| member.received)
    }
}

fn client_of(setup: &Setup, (library, protocol): (Library, Protocol), slot: usize) -> String {
    let program = match library {
        // It takes part in a rebalance only between two batches.
        Library::Java if setup.pace == Pace::FarBehind => "java max.poll.records=10",
        Library::Java => "java",
        Library::Librdkafka => "librdkafka",
    };
    let classic =
        format!("protocol=classic heartbeat.interval.ms=500 session.timeout.ms={}", setup.session.as_millis());
    match (protocol, library) {
        (Protocol::Kip848, _) => format!("{program} protocol=consumer"),
        (Protocol::Classic, _) => format!("{program} {classic}"),
        (Protocol::Static, _) => format!("{program} {classic} group.instance.id=pod-{slot}"),
        (Protocol::Cooperative, Library::Librdkafka) => {
            format!("{program} {classic} partition.assignment.strategy=cooperative-sticky")
        }
        (Protocol::Cooperative, Library::Java) => format!(
            "{program} {classic} partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor"
        ),
    }
}
