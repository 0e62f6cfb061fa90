"""The console's routes as (method, path) pairs, relative to `/console`."""

from serve_app.console.app import API_ROUTERS, PAGE_ROUTERS

SCHEMA_PATH = "/api/openapi.json"


def list_routes(routers):
    return [
        (method, route.path)
        for router in routers
        for route in router.routes
        for method in route.methods
    ]


API_ROUTES, PAGE_ROUTES = list_routes(API_ROUTERS), list_routes(PAGE_ROUTERS)
