"""Read rejected records from their topic again. Only a masked excerpt of each is stored."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import islice

from offscript.pipeline.ingest import Ingest, origin_at_reused_offset
from offscript.settings import Settings
from offscript.store import rejects
from offscript.store.database import Database
from offscript_consumers.sources.kafka.reader import topic_reader

BATCH_RECORDS = 1_000


@dataclass
class Retried:
    mended: int = 0
    still_rejected: int = 0
    out_of_reach: int = 0
    late: int = 0


def retry_rejects(database: Database, ingest: Ingest, settings: Settings) -> Retried:
    with topic_reader(settings.cluster, settings.topic) as reader:
        with database.read() as connection:
            wanted = rejects.positions(connection)
        offsets = defaultdict(list)
        for position in wanted.values():
            offsets[position.source, position.partition].append(position.offset)
        found = (
            replace(record, origin=origin)
            for (topic, partition), own in offsets.items()
            if partition is not None
            for record in reader.at(topic, partition, own)
            # A topic that was created anew has other records at these offsets.
            for origin in wanted.keys() & {record.origin, origin_at_reused_offset(record)}
        )
        result = Retried()
        while batch := list(islice(found, BATCH_RECORDS)):
            receipt = ingest.take_again(batch)
            still = len({reject.record.origin for reject in receipt.rejects})
            result.mended += len(batch) - still
            result.still_rejected += still
            result.late += receipt.filed.late
        result.out_of_reach = len(wanted) - result.mended - result.still_rejected
        return result
