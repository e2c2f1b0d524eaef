"""JavaScript that runs in the worker before Pyodide, to stand in for a browser that lacks a part.

A tab takes one as ``new_tab(prelude=...)``, and a page through ``before_the_worker``.
"""

NO_JSPI = "delete WebAssembly.Suspending; delete WebAssembly.promising;"
NO_WEBGPU = "delete WorkerNavigator.prototype.gpu;"


def before_the_worker(page, prelude):
    """Run ``prelude`` first in each worker that the page's context starts from now on."""

    def prepend(route):
        response = route.fetch()
        route.fulfill(response=response, body=f"{prelude}\n{response.text()}")

    page.context.route("**/js_bridge/worker.js", prepend)
