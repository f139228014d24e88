"""The aiokafka group consumer."""

import asyncio
from collections.abc import Iterable

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from group_options import KEYS, library_config
from protocol import PAUSE_AFTER_ERROR_SECONDS, POLL_SECONDS, Input, Options, announce, report, say

# With its own 10 s, a busy machine gets it expelled before its first commit, and it resets again.
SESSION_MILLIS = 30_000


class Announcer(ConsumerRebalanceListener):
    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        announce("assigned", (each.partition for each in assigned))

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        announce("revoked", (each.partition for each in revoked))


async def consume(options: Options, stdin: Input) -> None:
    consumer = AIOKafkaConsumer(session_timeout_ms=SESSION_MILLIS, **library_config(options))
    consumer.subscribe([options["topic"]], listener=Announcer())
    async with consumer:
        while stdin.stays_open():
            try:
                batches = await consumer.getmany(timeout_ms=int(POLL_SECONDS * 1000))
                for batch in batches.values():
                    for record in batch:
                        say(f"record {record.partition} {record.offset}")
                if batches:
                    await consumer.commit()
            except KafkaError as error:
                report(error)
                await asyncio.sleep(PAUSE_AFTER_ERROR_SECONDS)


if __name__ == "__main__":
    asyncio.run(consume(Options(*KEYS), Input()))
