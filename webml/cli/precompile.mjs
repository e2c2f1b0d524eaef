// node precompile.mjs PYODIDE_FOLDER COMPILER_FOLDER ARCHIVE...
//
// Runs precompile.py on each archive, inside Pyodide. The bytecode therefore always fits Pyodide,
// and no desktop Python of the same version is needed. COMPILER_FOLDER has the wheels it imports.
import { readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { pathToFileURL } from "node:url";

const [folder, compiler, ...archives] = process.argv.slice(2);
const { loadPyodide } = await import(pathToFileURL(join(folder, "pyodide.mjs")).href);
// With this variable, the bytecode holds a hash of its source in place of the time of day.
const pyodide = await loadPyodide({ env: { SOURCE_DATE_EPOCH: "1000000000" } });

for (const wheel of readdirSync(compiler)) {
  pyodide.unpackArchive(new Uint8Array(readFileSync(join(compiler, wheel))), "wheel");
}
pyodide.runPython(readFileSync(new URL("precompile.py", import.meta.url), "utf8"));
const precompile = pyodide.globals.get("precompile");

for (const archive of archives) {
  pyodide.FS.writeFile(basename(archive), readFileSync(archive));
  const name = precompile(basename(archive));
  writeFileSync(`${archive}.new`, pyodide.FS.readFile(name));
  renameSync(`${archive}.new`, join(dirname(archive), name));
  if (name !== basename(archive)) rmSync(archive);
}
