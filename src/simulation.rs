//! Seeded stories of a cluster, a group and the offsetwatch processes that watch them.
//!
//! ```text
//! episodes ─ group ─ reader ─┬ kafka
//!                            ├ deployment ─ proxy ─ ranges, incidents ─┐
//!                            └ truth ──────────────────────────────────┴ judge
//! ```
//!
//! The [`truth`] knows what each application got, and nothing of how the engine works.
//!
//! `SEEDS=0..2000` chooses the stories, and prints a tally of mistakes. One seed, as in `SEEDS=7`, prints its story.
//! `INPUTS=1` adds all that each proxy's engine was given.

mod deployment;
mod episodes;
mod fleet;
mod group;
mod judge;
mod kafka;
mod proxy;
mod reader;
mod truth;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use group::Group;
use world::World;

const QUICK_SEEDS: Range<u64> = 0..300;
const MAX_SEEDS_LISTED: usize = 200;
/// A change to the model gives a seed another story.
const SEEDS_THAT_ONCE_FAILED: &[u64] = &[
    1_001_988, 1_004_291, 1_009_776, 306, 415, 507, 776, 1019, 1108, 1209, 1503, 1632, 1864, 1998, 2240, 2455, 2801,
    2806, 547, 555, 566, 655, 668, 848, 930, 1037, 1200, 1281, 1291, 1320, 1455, 1491, 1616, 1765, 1809, 1834, 1847,
    1902, 1913, 133, 1_008_510, 1_001_790, 1_001_240, 1_010_399, 1_010_351, 1_010_831, 1_012_711, 1_012_113, 1_012_660,
    1_012_455, 1_013_053, 1_013_150, 1_014_338, 1_011_497, 1_010_912, 1_010_080, 1_019_255, 1_019_938, 1_018_530,
    1_024_429, 1_001_527, 1_001_746, 1_001_581, 2_003_412, 2_037_830, 2_034_338,
];

fn play(seed: u64) -> World {
    let mut world = World::new(seed);
    let mut group = Group::new(&mut world);
    if catch_unwind(AssertUnwindSafe(|| episodes::play(&mut group, &mut world))).is_err() {
        world.judge.mistakes.insert("panic".into(), "the engine or the model panicked".into());
    }
    world
}

/// Gives the number of stories with a mistake.
fn tally(seeds: impl Iterator<Item = u64>) -> usize {
    let (mut kinds, mut checked) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, u64>::new());
    let (mut played, mut failed) = (0, 0);
    for seed in seeds {
        let World { judge, story, .. } = play(seed);
        played += 1;
        failed += usize::from(!judge.mistakes.is_empty());
        judge.checked.into_iter().for_each(|(what, count)| *checked.entry(what).or_default() += count);
        for (kind, detail) in judge.mistakes {
            kinds.entry(kind).or_default().push((story.len(), seed, detail));
        }
    }
    println!("{failed} of {played} stories have a mistake. Checked: {checked:?}");
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_by_key(|(_, stories)| std::cmp::Reverse(stories.len()));
    for (kind, mut stories) in kinds {
        stories.sort();
        let ((lines, seed, detail), next) =
            (&stories[0], Vec::from_iter(stories.iter().skip(1).take(MAX_SEEDS_LISTED).map(|it| it.1)));
        println!("{:5} {kind}: seed {seed} ({lines} lines; then {next:?}): {detail}", stories.len());
    }
    failed
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is a number, or a range such as 0..100000");
    Some(text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to)))
}

#[test]
fn verdicts_agree_with_what_the_applications_got() {
    let failed = match chosen_seeds() {
        Some(seeds) if seeds.end == seeds.start + 1 => {
            let world = play(seeds.start);
            println!("{}\n{}", world.story.join("\n"), world.outcome());
            world.judge.mistakes.len()
        }
        Some(seeds) => tally(seeds),
        None => tally(QUICK_SEEDS.chain(SEEDS_THAT_ONCE_FAILED.iter().copied())),
    };
    assert_eq!(failed, 0, "`SEEDS=N` prints the story of seed N");
}
