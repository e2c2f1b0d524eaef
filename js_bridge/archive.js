// The zip archive from which Python imports webml (webml/cli/bytecode.py makes it). It arrives in
// two parts, so that what few programs use delays nobody's first result.

/**
 * @typedef {object} Description
 * @property {string} name the file's name in the tab
 * @property {string} early the URL of the file's end, compressed with gzip
 * @property {string} late the URL of the bytes before that
 * @property {number} lateBytes
 */

/**
 * Starts to fetch the early part, and returns a function that puts the archive into a folder.
 * @param {Description} description
 * @param {URL} base
 * @param {(name: string) => Promise<Response>} download
 */
export function fetchArchive({ name, early, late, lateBytes }, base, download) {
  const earlyPart = download(early).then(({ body, url }) =>
    new Response(body?.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer().catch(() => {
      throw new Error(`${url} did not arrive whole`);
    }),
  );

  /** @param {any} pyodide @param {string} folder */
  return async function install({ FS, ERRNO_CODES }, folder) {
    const end = new Uint8Array(await earlyPart);
    const file = FS.open(`${folder}/${name}`, "w");
    FS.write(file, end, 0, end.length, lateBytes);
    const { node } = file;
    const whole = node.stream_ops;

    /** @param {ArrayBuffer} bytes */
    function complete(bytes) {
      if (bytes.byteLength !== lateBytes) throw new Error("it has the wrong length");
      if (node.stream_ops === whole) return;
      FS.write(file, new Uint8Array(bytes), 0, lateBytes, 0);
      FS.close(file);
      node.stream_ops = whole;
    }

    // An import cannot pause without JSPI, so one that comes too soon blocks on its own request.
    /** @param {any[]} values the stream, the heap, an offset in it, a length and a position */
    function read(...values) {
      if (values[4] < lateBytes && node.stream_ops !== whole) {
        try {
          complete(fetchBlocking(new URL(late, base)));
        } catch (error) {
          console.error(`${late} could not be loaded:`, error);
          throw new FS.ErrnoError(ERRNO_CODES.ENETUNREACH);
        }
      }
      return whole.read(...values);
    }
    node.stream_ops = { ...whole, read };

    // All that start-up needs has arrived by now. After a failure, `read` asks again.
    download(late)
      .then(async (response) => complete(await response.arrayBuffer()))
      .catch(() => {});
    return file.path;
  };
}

/** @param {URL} url @returns {ArrayBuffer} */
function fetchBlocking(url) {
  const http = new XMLHttpRequest();
  http.open("GET", url, false);
  http.responseType = "arraybuffer";
  http.send();
  if (http.status !== 200) throw new Error(`the site answered ${http.status}`);
  return http.response;
}
