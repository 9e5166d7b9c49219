"""`serve`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from offscript.cli import options
from offscript.logs import configure_logging
from offscript.service import run_service
from offscript.settings import load_settings

log = logging.getLogger(__name__)


def serve(
    reference: Annotated[
        list[Path] | None, Option(help="A reference file; repeat it for each workflow.")
    ] = None,
    rules: Annotated[list[Path] | None, Option(help="A rules file; repeat it for each workflow.")] = None,
    kafka: options.Kafka = None,
    topic: options.Topic = None,
    database: options.Database = None,
    host: Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: options.Port = None,
    window: options.Window = None,
    threshold: options.Threshold = None,
    encoder: options.EncoderName = None,
    allow_unauthenticated: Annotated[
        bool | None, Option("--allow-unauthenticated", help="Listen beyond loopback without any token.")
    ] = None,
    config: options.Config = None,
) -> None:
    """Score conversations from Kafka and HTTP, and serve drift metrics."""
    # Every option here is the setting of the same name.
    settings = load_settings(**locals())
    configure_logging(settings.log_level, settings.log_format, settings.secrets)
    with run_service(settings) as service:
        fields = {"url": service.url, "database": service.pipeline.parts.database}
        log.info("Serving at %(url)s with the database %(database)s.", fields)
        service.wait()
