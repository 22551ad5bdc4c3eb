"""The benchmark applications: ordinary PyFlink jobs on seeded, generated data. None is ever trained on.

Each takes streams of text, and gives a stream or table of text. A line in holds its serial number, which is
also its event time in milliseconds. A line out begins with the serial number that made it due.
"""

from applications import (
    advertising,
    auctions,
    costly,
    emulated,
    fraud,
    profiles,
    relational,
    sensors,
    text,
    tolls,
    web_logs,
)

APPLICATIONS = {
    application.name: application
    for module in (
        text,
        costly,
        emulated,
        relational,
        sensors,
        advertising,
        fraud,
        profiles,
        auctions,
        web_logs,
        tolls,
    )
    for application in module.APPLICATIONS
}
UNSEALED = [name for name, each in APPLICATIONS.items() if not each.sealed]  # Only these may be learnt from.
