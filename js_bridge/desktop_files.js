// A file system whose files stay on the desktop (webml/cli/shares.py is its other half). Each
// operation is one blocking request, so no file has to fit in the tab and each write is kept.
import { fileForgetter } from "./patches.js";

const MOUNT_POINT = "/desktop";
const CHUNK_BYTES = 16 << 20;
const SEEK_CURRENT = 1;
const SEEK_END = 2;
const ACCESS_MODE = 3;
// Opening and mapping a file asks for its size many times in a row, and a request takes milliseconds.
const FRESH_MILLISECONDS = 100;
const READING = ["stat", "list", "read", "readlink"];

/**
 * @param {any} pyodide
 * @param {string} url where the server takes file operations
 */
export function mount(pyodide, url) {
  const { FS, ERRNO_CODES } = pyodide;
  const forgetFile = fileForgetter(pyodide);
  const decoder = new TextDecoder();
  /** @type {WeakMap<object, { attributes: any, until: number }>} By open file. */
  let known = new WeakMap();

  /**
   * @param {string} operation
   * @param {Record<string, any>} query
   * @param {Blob} [body]
   */
  function request(operation, query, body) {
    if (!READING.includes(operation)) known = new WeakMap();
    const http = new XMLHttpRequest();
    http.open("POST", `${url}${operation}?${new URLSearchParams(query)}`, false);
    http.responseType = "arraybuffer";
    try {
      http.send(body);
    } catch {
      throw new FS.ErrnoError(ERRNO_CODES.EIO);
    }
    if (http.status === 200) return new Uint8Array(http.response);
    throw new FS.ErrnoError(ERRNO_CODES[decoder.decode(http.response)] ?? ERRNO_CODES.EIO);
  }

  /** @param {string} operation @param {string} path */
  const ask = (operation, path) => JSON.parse(decoder.decode(request(operation, { path })));

  /** @param {any} node @param {string} [name] */
  function pathOf(node, name) {
    // A shared folder is also mounted under its own name.
    const start = node.mount.mountpoint === MOUNT_POINT ? MOUNT_POINT.length : 0;
    const path = FS.getPath(node).slice(start);
    return name === undefined ? path || "/" : `${path}/${name}`;
  }

  /** @param {any} parent @param {string} name @param {number} mode */
  function createNode(parent, name, mode) {
    const node = FS.createNode(parent, name, mode);
    return Object.assign(node, { node_ops: nodeOperations, stream_ops: streamOperations });
  }

  /** @type {Record<string, (...values: any[]) => any>} */
  const nodeOperations = {
    getattr(node) {
      const { mode, size, modified, links } = ask("stat", pathOf(node));
      const time = new Date(modified);
      const times = { atime: time, mtime: time, ctime: time };
      // Python sizes its buffers by the block size, and each refill is a request.
      const blocks = { blksize: 1 << 18, blocks: Math.ceil(size / 512) };
      const identity = { dev: 2, ino: node.id, nlink: links, uid: 0, gid: 0, rdev: 0 };
      return { mode, size, ...times, ...blocks, ...identity };
    },
    setattr(node, { size, mode }) {
      if (size !== undefined) request("truncate", { path: pathOf(node), length: size });
      if (mode === undefined) return;
      // `open` sets the mode of a file that it has created, and knows nothing of the umask.
      node.mode = mode & (node.allowedMode ?? mode);
      if (node.mode !== node.allowedMode) request("chmod", { path: pathOf(node), mode: node.mode });
      node.allowedMode = undefined;
    },
    lookup: (parent, name) => createNode(parent, name, ask("stat", pathOf(parent, name)).mode),
    mknod(parent, name, mode) {
      const allowedMode = ask(FS.isDir(mode) ? "mkdir" : "create", pathOf(parent, name));
      return Object.assign(createNode(parent, name, mode), { allowedMode });
    },
    readlink: (node) => ask("readlink", pathOf(node)),
    rename(node, parent, name) {
      request("rename", { path: pathOf(node), target: pathOf(parent, name) });
      forgetFile(parent, name);
      node.name = name;
    },
    unlink: (parent, name) => ask("unlink", pathOf(parent, name)),
    rmdir: (parent, name) => ask("rmdir", pathOf(parent, name)),
    readdir: (node) => [".", "..", ...ask("list", pathOf(node))],
  };

  /** @type {Record<string, (...values: any[]) => any>} */
  const streamOperations = {
    getattr(stream) {
      let entry = known.get(stream);
      if (!entry || entry.until < performance.now()) {
        const attributes = nodeOperations.getattr(stream.node);
        entry = { attributes, until: performance.now() + FRESH_MILLISECONDS };
        known.set(stream, entry);
      }
      return entry.attributes;
    },
    read({ node }, heap, offset, length, position) {
      let done = 0;
      while (done < length) {
        const wanted = Math.min(length - done, CHUNK_BYTES);
        const query = { path: pathOf(node), position: position + done, length: wanted };
        const bytes = request("read", query);
        heap.set(bytes, offset + done);
        done += bytes.length;
        if (bytes.length < wanted) break;
      }
      return done;
    },
    write({ node }, heap, offset, length, position) {
      for (let done = 0; done < length; done += CHUNK_BYTES) {
        const bytes = heap.slice(offset + done, offset + Math.min(done + CHUNK_BYTES, length));
        // Playwright would copy any other kind of body into its own log of requests.
        request("write", { path: pathOf(node), position: position + done }, new Blob([bytes]));
      }
      return length;
    },
    llseek(stream, offset, whence) {
      if (whence === SEEK_CURRENT) offset += stream.position;
      if (whence === SEEK_END) offset += streamOperations.getattr(stream).size;
      if (offset < 0) throw new FS.ErrnoError(ERRNO_CODES.EINVAL);
      return offset;
    },
    fsync({ node, flags }) {
      if (flags & ACCESS_MODE) ask("sync", pathOf(node));
      return 0;
    },
  };

  FS.filesystems.DESKTOP = { mount: () => createNode(null, "/", 0o040755) };
  FS.mkdir(MOUNT_POINT);
  FS.mount(FS.filesystems.DESKTOP, {}, MOUNT_POINT);
}
