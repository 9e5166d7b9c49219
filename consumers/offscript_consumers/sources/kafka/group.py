"""Two installations in one consumer group would each get half of the partitions, and both stop judging."""

from kafka import KafkaAdminClient, errors

_PREFIX = "offscript-"


def client_id(installation: str) -> str:
    return _PREFIX + installation


def strangers_in(admin: KafkaAdminClient, group: str, installation: str) -> set[str]:
    """The other installations that have members there. A copy of release 0.1 does not say whose it is."""
    try:
        members = admin.describe_groups([group])[group]["members"]
    except errors.BrokerResponseError:
        return set()
    clients = {member["client_id"] for member in members}
    return {name.removeprefix(_PREFIX) for name in clients if name.startswith(_PREFIX)} - {installation}
