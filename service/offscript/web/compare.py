"""The route and the screen."""

from fastapi import APIRouter

from offscript.settings import Settings
from offscript.store.database import Database
from offscript.store.reference_cache import ReferenceCache
from offscript.web.page import Screen


def compare_routes(database: Database, cache: ReferenceCache, settings: Settings) -> APIRouter:
    return APIRouter(prefix="/v1")


def compare_screen(database: Database, cache: ReferenceCache, settings: Settings) -> Screen:
    return lambda choice: {}
