//! A group's offsets can be set only while it has no members.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::client::{Client, Error, Member, Membership};
use crate::model::Name;
use crate::recovery::plan::Plan;
use crate::report::words::{count, list};

const ASK_EVERY: Duration = Duration::from_millis(500);

/// Describes each group of the plan that still has members after `wait`. `waiting` is told once whom it waits for.
pub async fn remaining(
    client: &Client,
    plan: &Plan,
    wait: Duration,
    waiting: impl FnOnce(&[String]),
) -> Result<Vec<String>, Error> {
    let groups: BTreeSet<Name> = plan.targets().map(|((group, _), _)| group).collect();
    let (started, mut waiting) = (Instant::now(), Some(waiting));
    loop {
        let mut occupied = Vec::new();
        for group in &groups {
            occupied.extend(describe(group, &client.membership(group.clone()).await?));
        }
        if occupied.is_empty() || started.elapsed() >= wait {
            return Ok(occupied);
        }
        if let Some(waiting) = waiting.take() {
            waiting(&occupied);
        }
        sleep(ASK_EVERY).await;
    }
}

fn describe(group: &str, membership: &Membership) -> Option<String> {
    let member = |Member { client_id, host, instance_id, .. }: &Member| match instance_id {
        None => format!("{client_id} at {host}"),
        Some(instance) => {
            format!("{client_id} at {host} (static member {instance}, which stays until its session ends)")
        }
    };
    match membership {
        Membership::Empty => None,
        Membership::Members(members) => {
            Some(format!("{group} has {}: {}", count(members.len(), "member"), list(members.iter().map(member))))
        }
        Membership::Active { group_type } => Some(format!("{group} is a {group_type} group that has members")),
    }
}
