// node precompile.mjs PYODIDE_FOLDER ARCHIVE...
//
// Replaces the Python sources in zip files and wheels by bytecode, which halves start-up. Pyodide
// itself is the compiler, so the bytecode always fits it and no desktop Python 3.14 is needed.
import { readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const [folder, ...archives] = process.argv.slice(2);
const { loadPyodide } = await import(pathToFileURL(join(folder, "pyodide.mjs")).href);
const pyodide = await loadPyodide();

const precompile = pyodide.runPython(`
import importlib.util, marshal, zipfile

UNCHECKED_HEADER = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)

def precompile(prefix):
    with zipfile.ZipFile("/in.zip") as old, zipfile.ZipFile("/out.zip", "w") as new:
        for entry in old.infolist():
            name, data = entry.filename, old.read(entry)
            if "/tests/" in name or name.endswith((".pyi", ".h", ".a")):
                continue
            if name.endswith(".py"):
                code = compile(data, prefix + name, "exec", dont_inherit=True)
                name, data = name + "c", UNCHECKED_HEADER + marshal.dumps(code)
            new.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)

precompile
`);

for (const archive of archives) {
  pyodide.FS.writeFile("/in.zip", readFileSync(archive));
  precompile(archive.endsWith(".whl") ? "/lib/python3.14/site-packages/" : "/lib/python314.zip/");
  writeFileSync(`${archive}.new`, pyodide.FS.readFile("/out.zip"));
  renameSync(`${archive}.new`, archive);
}
