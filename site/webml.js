// The one module that another page needs: it defines <webml-cell> and exports the worker's API.
import { Cell } from "./cell/element.js";

export { Python, PythonError, TerminatedError } from "./js_bridge/host.js";

if (!customElements.get("webml-cell")) customElements.define("webml-cell", Cell);
