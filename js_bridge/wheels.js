// Unpacks a wheel into Pyodide's file system. Python's zipfile takes many times as long over the
// thousands of files of a large package.

const END_OF_DIRECTORY = 0x06054b50;
const STORED = 0;
const COMPILED_CODE = /\.so(\.\d+)*$/;
// A wheel may hold files for other places than site-packages, such as programs.
const DATA_FOLDER = /^[^/]+\.data\/(?<scheme>[^/]+)\//;

/**
 * All files appear in one step, so an interrupt never leaves half of a package.
 * @param {any} FS Emscripten's file system
 * @param {Blob} archive a zip file whose digest has been checked
 * @param {string} folder
 * @param {boolean} skipsCompiledCode
 */
export async function unpack(FS, archive, folder, skipsCompiledCode) {
  const files = [];
  for (const { name, method, bytes } of entries(await archive.arrayBuffer())) {
    const path = destination(name, folder);
    if (!path || (skipsCompiledCode && COMPILED_CODE.test(name))) continue;
    files.push({ path, bytes: method === STORED ? bytes.slice() : await inflate(bytes) });
  }
  for (const parent of new Set(files.map(({ path }) => path.replace(/\/[^/]*$/, "")))) {
    FS.mkdirTree(parent);
  }
  for (const { path, bytes } of files) FS.writeFile(path, bytes, { canOwn: true });
}

/** @param {string} name @param {string} folder */
function destination(name, folder) {
  if (name.endsWith("/")) return undefined;
  const scheme = DATA_FOLDER.exec(name)?.groups?.scheme ?? "purelib";
  const root = { purelib: folder, platlib: folder, data: "" }[scheme];
  return root === undefined ? undefined : `${root}/${name.replace(DATA_FOLDER, "")}`;
}

/** @param {ArrayBuffer} buffer */
function* entries(buffer) {
  const view = new DataView(buffer);
  const short = (/** @type {number} */ offset) => view.getUint16(offset, true);
  const long = (/** @type {number} */ offset) => view.getUint32(offset, true);
  const decoder = new TextDecoder();
  let end = buffer.byteLength - 22;
  while (long(end) !== END_OF_DIRECTORY) end -= 1;
  let record = long(end + 16);
  for (let left = short(end + 10); left > 0; left -= 1) {
    const header = long(record + 42);
    const start = header + 30 + short(header + 26) + short(header + 28);
    yield {
      name: decoder.decode(new Uint8Array(buffer, record + 46, short(record + 28))),
      method: short(record + 10),
      bytes: new Uint8Array(buffer, start, long(record + 20)),
    };
    record += 46 + short(record + 28) + short(record + 30) + short(record + 32);
  }
}

/** @param {Uint8Array<ArrayBuffer>} bytes */
async function inflate(bytes) {
  const { readable, writable } = new DecompressionStream("deflate-raw");
  const writer = writable.getWriter();
  const [result] = await Promise.all([
    new Response(readable).arrayBuffer(),
    writer.write(bytes),
    writer.close(),
  ]);
  return new Uint8Array(result);
}
