//! What can happen in a story. An episode that does not fit the moment does nothing.

use std::time::Duration;

use super::group::{Group, kill_proxy};
use super::kafka::{Log, Stored};
use super::reader::Gap;
use super::truth::{Debt, Harm, Passed};
use super::world::World;
use crate::conversation::ListedAs;
use crate::model::Time;

type Episode = fn(&mut Group, &mut World);

const HEALTHY: &[Episode] = &[
    work,
    work,
    work,
    produce,
    scale_up,
    scale_down,
    roll,
    scale_to_zero,
    crash,
    pause,
    trim,
    move_coordinator,
    restart_proxy,
    hold_journal,
];
const HARMFUL: &[Episode] = &[
    overtake,
    overtake,
    set_offsets,
    set_offsets,
    delete_offsets,
    lose_offsets,
    idle_days,
    add_partition,
    truncate,
    recreate,
    seek,
    change_policy,
    scale_to_zero,
];
const BLINDING: &[Episode] = &[go_around, gap];

const DAY: Duration = Duration::from_secs(86_400);
const OFFSETS_RETENTION: Duration = Duration::from_secs(7 * 86_400);
const SETTLES_IN: Duration = Duration::from_secs(100);

pub fn play(group: &mut Group, world: &mut World) {
    let sorts = world.pick::<&[&[Episode]]>(&[
        &[HEALTHY],
        &[HEALTHY, HARMFUL],
        &[HEALTHY, HARMFUL],
        &[HEALTHY, HARMFUL, BLINDING],
    ]);
    let episodes = sorts.concat();
    produce(group, world);
    group.join(true, world);
    work(group, world);
    for _ in 0..world.pick(&[1, 2, 3, 4, 6, 9, 14]) {
        world.pick(&episodes)(group, world);
        if world.deployment.fleet.as_mut().is_some_and(|fleet| fleet.may_restart_hub(world.now)) {
            world.say("the hub restarts");
        }
        if group.readers.is_empty() && world.rng.bool() {
            group.join(true, world);
        }
        if world.rng.bool() {
            work(group, world);
        }
    }
    if group.readers.is_empty() && world.rng.u8(..4) > 0 {
        group.join(true, world);
    }
    produce(group, world);
    settle(group, world);
}

fn settle(group: &mut Group, world: &mut World) {
    let commits = |world: &World| Vec::from_iter((0..world.truth.len()).map(|partition| world.kafka.offset(partition)));
    // A hub hears of the last commit only at the next checkpoint.
    let mut before = None;
    group.wait(SETTLES_IN / 2, world);
    while before.replace(commits(world)) != Some(commits(world)) {
        group.wait(SETTLES_IN / 2, world);
    }
    world.review();
}

fn produce(_: &mut Group, world: &mut World) {
    for partition in 0..world.truth.len() {
        let count = world.pick(&[0, 10, 20, 50]);
        world.produce(partition, count);
    }
    world.say(format!("logs grow to {:?}", Vec::from_iter(world.kafka.logs.iter().map(Log::end))));
}

/// The readers may be left behind, and between two commits.
fn work(group: &mut Group, world: &mut World) {
    produce(group, world);
    for _ in 0..world.rng.u8(1..5) {
        let (records, millis) = (world.pick(&[5, 10, 100]), world.pick(&[200, 2_000, 5_000, 5_000]));
        group.round(records, Duration::from_millis(millis), world);
    }
}

fn scale_up(group: &mut Group, world: &mut World) {
    if group.readers.len() < 3 {
        group.join(true, world);
    }
}

fn scale_down(group: &mut Group, world: &mut World) {
    any_reader(group, world).into_iter().for_each(|index| group.leave(index, world));
}

fn roll(group: &mut Group, world: &mut World) {
    for _ in 0..group.readers.len() {
        group.join(true, world);
        group.leave(0, world);
    }
}

fn scale_to_zero(group: &mut Group, world: &mut World) {
    group.leave_all(world);
    produce(group, world);
    group.wait(Duration::from_secs(world.pick(&[1, 10, 70])), world);
}

fn crash(group: &mut Group, world: &mut World) {
    any_reader(group, world).into_iter().for_each(|index| group.crash(index, world.rng.bool(), world));
}

fn pause(group: &mut Group, world: &mut World) {
    let seconds = world.pick(&[10, 40, 40, 400]);
    world.say(format!("{seconds} s pass"));
    group.wait(Duration::from_secs(seconds), world);
}

fn change_policy(group: &mut Group, world: &mut World) {
    group.reset_to = world.pick(&[None, Some(ListedAs::LogStart), Some(ListedAs::HighWatermark)]);
    world.say(format!("new readers reset to {:?}", group.reset_to));
}

fn seek(group: &mut Group, world: &mut World) {
    let partition = any_partition(world);
    let is_reading = |it: &super::reader::Cursor| it.fetch_offset.is_some();
    if let Some(reader) = group.readers.iter_mut().find(|it| it.cursors.get(&partition).is_some_and(is_reading)) {
        reader.seek(partition, any_offset(partition, world), world);
    }
}

/// Retention takes only what the group has committed.
fn trim(_: &mut Group, world: &mut World) {
    let partition = any_partition(world);
    let offset = any_offset(partition, world).min(world.kafka.offset(partition).unwrap_or(0));
    delete_records(partition, offset, world);
}

fn overtake(group: &mut Group, world: &mut World) {
    produce(group, world);
    let partition = any_partition(world);
    delete_records(partition, any_offset(partition, world), world);
}

fn delete_records(partition: usize, before: i64, world: &mut World) {
    let (stored, log) = (world.kafka.offset(partition), &mut world.kafka.logs[partition]);
    if before > log.start {
        log.start = before;
        let harms = &mut world.truth[partition].harms;
        harms.insert(Harm::RetentionNearBacklog);
        harms.extend(stored.filter(|stored| *stored < before).map(|_| Harm::OutOfRange));
        world.say(format!("p{partition} now starts at {before}"));
    }
}

/// After an unclean election. The readers first work off their buffers, so that none holds a record that is gone.
fn truncate(group: &mut Group, world: &mut World) {
    group.round(100, Duration::from_secs(1), world);
    let partition = any_partition(world);
    let end = any_offset(partition, world);
    world.say(format!("p{partition} has a new leader, whose log ends at {end}"));
    let log = &mut world.kafka.logs[partition];
    log.epoch += 1;
    if end < log.end() {
        log.records.truncate(end as usize);
        world.truth[partition].cut(end);
        world.truth[partition].harms.insert(Harm::OutOfRange);
    }
    group.round(0, Duration::from_secs(1), world);
}

fn recreate(group: &mut Group, world: &mut World) {
    settle(group, world);
    world.say("the topic is created anew");
    world.kafka.incarnation += 1;
    world.kafka.stored.offsets.clear();
    world.kafka.earlier.clear();
    for partition in 0..world.truth.len() {
        let blind = world.truth[partition].blind;
        (world.kafka.logs[partition], world.truth[partition]) = Default::default();
        let truth = &mut world.truth[partition];
        truth.owe_from(0, if group.readers.is_empty() { Debt::Arguable } else { Debt::Owed });
        truth.harms.insert(Harm::Recreated);
        truth.blind = blind;
    }
    produce(group, world);
    group.readers.iter_mut().for_each(|reader| reader.meet_new_topic(world));
    group.round(0, Duration::from_secs(1), world);
}

fn add_partition(group: &mut Group, world: &mut World) {
    if world.truth.len() == 3 {
        return;
    }
    world.say("a partition is added");
    let blind = world.truth.iter().find_map(|truth| truth.blind);
    world.add_partition();
    let truth = world.truth.last_mut().unwrap();
    truth.owe_from(0, if group.readers.is_empty() { Debt::Arguable } else { Debt::Owed });
    truth.blind = blind;
    produce(group, world);
    if !group.readers.is_empty() {
        group.readers.iter().for_each(|reader| reader.refresh_metadata(world));
        group.rebalance(world);
    }
}

/// A tool goes around the proxy, and Kafka takes its commit only while the group is empty.
fn set_offsets(group: &mut Group, world: &mut World) {
    scale_to_zero(group, world);
    let partition = any_partition(world);
    let offset = any_offset(partition, world);
    world.say(format!("a tool sets p{partition} to {offset}"));
    world.kafka.commit(&[(partition, offset.into())]);
    let truth = &mut world.truth[partition];
    if !truth.has_begun() {
        truth.lose_sight(offset, "first commit by a tool");
    }
    truth.has_lost_offset = false;
    truth.owe_from(offset, Debt::Arguable);
    truth.pass(0..offset, Passed::OnlyByCommit);
    truth.each(offset..i64::MAX, |fate| fate.is_commit_undone |= fate.committed_at.is_some());
    group.wait(Duration::from_secs(world.pick(&[1, 40])), world);
}

fn delete_offsets(group: &mut Group, world: &mut World) {
    scale_to_zero(group, world);
    world.say("a tool deletes the group");
    replace_stored(Stored::default(), world);
    group.wait(Duration::from_secs(world.pick(&[1, 40])), world);
}

fn move_coordinator(group: &mut Group, world: &mut World) {
    world.say("the coordinator moves");
    world.kafka.coordinator_epoch += 1;
    group.readers.iter_mut().for_each(|reader| reader.find_coordinator(world));
}

fn lose_offsets(group: &mut Group, world: &mut World) {
    move_coordinator(group, world);
    let kept = world.rng.usize(..=world.kafka.earlier.len());
    let stored = world.kafka.earlier.drain(kept..).next().unwrap_or_default();
    let offsets = Vec::from_iter(stored.offsets.iter().map(|(partition, it)| (*partition, it.offset)));
    world.say(format!("the new coordinator has only {offsets:?}, at generation {}", stored.generation));
    replace_stored(stored, world);
    group.evict_all(world);
}

fn replace_stored(stored: Stored, world: &mut World) {
    let before = std::mem::replace(&mut world.kafka.stored, stored);
    if world.kafka.stored.offsets.is_empty() {
        world.kafka.earlier.clear();
    }
    for (partition, truth) in world.truth.iter_mut().enumerate() {
        let (old, new) = (before.offsets.get(&partition), world.kafka.stored.offsets.get(&partition));
        truth.are_generations_unclear = true;
        // Nothing can show any more that no member came before a tool's commit.
        let set_past = truth.fates.iter_mut().filter(|fate| fate.passed == Some(Passed::OnlyByCommit));
        set_past.for_each(|fate| _ = fate.unwatched.get_or_insert("generations"));
        if old != new {
            let offset = new.map_or(0, |it| it.offset);
            truth.harms.insert(Harm::OffsetLost);
            truth.harms.extend((offset < world.kafka.logs[partition].start).then_some(Harm::OutOfRange));
            // Without a leader epoch, it looks just like a rewind by a tool.
            truth.has_lost_offset =
                new.is_none_or(|new| new.leader_epoch.is_some() && old.is_some_and(|old| new.offset < old.offset));
            truth.each(offset..i64::MAX, |fate| fate.is_commit_undone |= fate.committed_at.is_some());
            truth.pass(0..offset, Passed::OnlyByCommit);
        }
    }
}

/// Once in a story, so that it stays within the time for which commits are remembered.
fn idle_days(group: &mut Group, world: &mut World) {
    if world.story.iter().any(|line| line.ends_with("idle days begin")) {
        return;
    }
    scale_to_zero(group, world);
    let (days, since): (u32, Time) = (world.pick(&[1, 3, 8, 8]), world.now);
    world.say(format!("{days} idle days begin"));
    for _ in 0..days * 2 {
        world.pass(DAY / 2);
        if world.now.since(since) >= OFFSETS_RETENTION && world.kafka.stored.generation > 0 {
            world.say("the offsets expire");
            replace_stored(Stored::default(), world);
        }
        group.wait(Duration::from_secs(2), world);
    }
    produce(group, world);
}

/// From its state folder. Its readers connect again, and go on from where they were.
fn restart_proxy(group: &mut Group, world: &mut World) {
    let pods = Vec::from_iter(world.deployment.proxies.keys().copied());
    let Some(pod) = world.rng.choice(pods) else { return };
    let is_killed = world.rng.bool();
    world.say(format!("the proxy of pod {pod} is {}, and restarts", if is_killed { "killed" } else { "stopped" }));
    let folder = if is_killed {
        kill_proxy(pod, world)
    } else {
        group.readers.iter().filter(|it| it.pod == Some(pod)).for_each(|reader| reader.disconnect(false, world));
        world.deployment.stop(pod, world.now)
    };
    world.pass(Duration::from_secs(2));
    world.deployment.start(pod, folder, world.now);
    group.readers.iter_mut().filter(|it| it.pod == Some(pod)).for_each(|reader| reader.connect(world));
    group.round(0, Duration::from_secs(1), world);
}

fn hold_journal(group: &mut Group, world: &mut World) {
    let pod = any_reader(group, world).and_then(|index| group.readers[index].pod);
    let seconds = world.pick(&[3, 20]);
    if let Some((pod, fleet)) = pod.zip(world.deployment.fleet.as_mut()) {
        let held_until = fleet.held_until.entry(pod).or_default();
        *held_until = (world.now + Duration::from_secs(seconds)).max(*held_until);
        world.say(format!("pod {pod} cannot reach the journal for {seconds} s"));
    }
}

fn go_around(group: &mut Group, world: &mut World) {
    if world.rng.bool() {
        group.leave_all(world);
    }
    group.join(false, world);
    work(group, world);
    if world.rng.bool() {
        group.leave(group.readers.len() - 1, world);
    }
}

fn gap(group: &mut Group, world: &mut World) {
    let Some(index) = any_reader(group, world) else { return };
    let gap = world.pick(&[Gap::Routine, Gap::Everything]);
    world.say(format!("a gap begins for r{}: {gap:?}", group.readers[index].number));
    group.readers[index].gap = Some(gap);
    world.pick::<Episode>(&[produce, overtake, scale_up, seek])(group, world);
    work(group, world);
    group.readers[index].gap = None;
    world.say("the gap ends");
}

fn any_reader(group: &Group, world: &mut World) -> Option<usize> {
    world.rng.choice(0..group.readers.len())
}

fn any_partition(world: &mut World) -> usize {
    world.rng.usize(..world.truth.len())
}

/// In the log, or at its end. Round numbers are easier to follow, and often coincide.
fn any_offset(partition: usize, world: &mut World) -> i64 {
    let log = &world.kafka.logs[partition];
    world.rng.i64(log.start / 5..=log.end() / 5) * 5
}
