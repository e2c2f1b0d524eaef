"""JavaScript that runs in the worker before Pyodide, to stand in for a browser that lacks a part.

A tab takes one as ``new_tab(prelude=...)``, and a page through ``before_the_worker``.
"""

# On an isolated page, Python then waits for the GPU through js_bridge/relay.js.
LIKE_SAFARI_26 = "delete WebAssembly.Suspending; delete WebAssembly.promising;"
# Python cannot block at all, on any page.
NO_JSPI = f"{LIKE_SAFARI_26} delete self.SharedArrayBuffer;"
NO_WEBGPU = "delete WorkerNavigator.prototype.gpu;"


def before_the_worker(page, prelude):
    """Run ``prelude`` first in each worker that the page's context starts from now on."""

    def prepend(route):
        response = route.fetch()
        route.fulfill(response=response, body=f"{prelude}\n{response.text()}")

    page.context.route("**/js_bridge/worker.js", prepend)
