// The compiled library: its memory, its errors and its threads.

const STATUSES = [
  "OK",
  "INVALID_ARGUMENT",
  "FILE_ERROR",
  "INVALID_MODEL",
  "UNSUPPORTED",
  "INVALID_INPUT",
  "LIMIT_EXCEEDED",
  "OUT_OF_MEMORY",
  "DEVICE_UNAVAILABLE",
  "DEVICE_FAILURE",
  "DEVICE_LOST",
  "CANCELLED",
];
const ERROR_BYTES = 2048; // sizeof(fr_error)
const MOST_THREADS = 64;
const MOST_THREADS_UNASKED = 8; // each is a worker, which takes time to start

/** The library takes no larger block of its 32-bit address space. */
export const LARGEST_BLOCK = 2 ** 30 - 1;

export class FerruleError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.name = "FerruleError";
    this.code = code;
  }
}

const isNode = typeof Reflect.get(globalThis, "process")?.versions?.node === "string" && !("window" in globalThis);
const sharesMemory = isNode || globalThis.crossOriginIsolated === true;

/** @type {any} The exports of ferrule.h, once `start` is done. */
export let lib;
/** @type {Promise<void> | undefined} */
let starting;

async function instantiate() {
  const module = await (sharesMemory ? import("./ferrule-threads.mjs") : import("./ferrule-single.mjs"));
  lib = await module.default();
}

export function start() {
  starting ??= instantiate().catch((error) => {
    starting = undefined; // a download may succeed next time
    throw error;
  });
  return starting;
}

/** The memory's buffer changes when it grows, so no view outlives a call into the library. */
export const buffer = () => /** @type {ArrayBuffer} */ (lib.wasmMemory.buffer);
export const view = () => new DataView(buffer());
export const pointerAt = (/** @type {number} */ address) => view().getUint32(address >>> 0, true);

/**
 * @param {number} address
 * @param {number} [length] Up to the terminator by default.
 */
export function textAt(address, length) {
  const rest = new Uint8Array(buffer(), address >>> 0);
  // A copy, since a decoder takes no shared memory.
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(rest.slice(0, length ?? rest.indexOf(0)));
}

/**
 * @param {unknown} value
 * @returns {string}
 */
function optionText(value) {
  if (typeof value === "boolean") return value ? "on" : "off";
  return Array.isArray(value) ? value.map((item) => item ?? "?").join(",") : String(value);
}

/**
 * A list repeats its key, and an object repeats it with NAME=VALUE.
 * @param {any} value
 */
function optionValues(value) {
  if (value === undefined || value === null) return [];
  if (Array.isArray(value)) return value.map(optionText);
  if (typeof value !== "object") return [optionText(value)];
  return Object.entries(value).map(([name, item]) => `${name}=${optionText(item)}`);
}

/** What one call from JavaScript allocates in the library's memory. */
export class Scope {
  /** @type {(() => void)[]} */
  #cleanups = [];

  /**
   * @template T
   * @param {(scope: Scope) => T} work
   */
  static during(work) {
    const scope = new Scope();
    try {
      return work(scope);
    } finally {
      for (const cleanup of scope.#cleanups.reverse()) cleanup();
    }
  }

  /** @param {() => void} cleanup */
  defer(cleanup) {
    this.#cleanups.push(cleanup);
  }

  /** @param {ArrayBufferView} data */
  copy(data) {
    const address = data.byteLength <= LARGEST_BLOCK ? lib._malloc(data.byteLength || 1) >>> 0 : 0;
    if (!address) throw new FerruleError("OUT_OF_MEMORY", `WebAssembly has no room for ${data.byteLength} bytes`);
    this.defer(() => lib._free(address));
    new Uint8Array(buffer(), address).set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
    return address;
  }

  /** @param {number[]} words */
  pointers(words) {
    return this.copy(Uint32Array.from(words));
  }

  /** @param {string} text */
  text(text) {
    if (text.includes("\0")) throw new FerruleError("INVALID_ARGUMENT", "an option holds a null character");
    return this.copy(new TextEncoder().encode(`${text}\0`));
  }

  /**
   * As ferrule.h takes them: `maxTokens` is `max_tokens`.
   * @param {object} options
   */
  options(options) {
    const pairs = Object.entries(options).flatMap(([name, value]) => {
      const key = name.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
      return optionValues(value).map((text) => this.text(`${key}=${text}`));
    });
    return this.pointers([...pairs, 0]);
  }

  /**
   * Calls a function whose last parameter is an error.
   * @param {Function} callee
   * @param {...(number | bigint)} parameters
   */
  call(callee, ...parameters) {
    const error = this.copy(new Uint8Array(ERROR_BYTES));
    const status = callee(...parameters, error);
    if (status) throw new FerruleError(STATUSES[status] ?? "ERROR", textAt(error + 4));
  }

  /**
   * Calls one that stores a handle before that, and returns the handle.
   * @param {Function} callee
   * @param {...(number | bigint)} parameters
   */
  make(callee, ...parameters) {
    const place = this.pointers([0]);
    this.call(callee, ...parameters, place);
    return pointerAt(place);
  }
}

/**
 * One where memory cannot be shared.
 * @param {number} [asked]
 */
export async function threadCount(asked) {
  if (asked !== undefined && !(Number.isInteger(asked) && asked >= 1 && asked <= MOST_THREADS)) {
    throw new FerruleError("INVALID_ARGUMENT", `threads must be from 1 to ${MOST_THREADS}`);
  }
  if (!sharesMemory) return 1;
  const system = "node:os"; // in a variable, which bundlers leave alone
  const available = isNode ? (await import(system)).availableParallelism() : navigator.hardwareConcurrency;
  return asked ?? Math.min(available, MOST_THREADS_UNASKED);
}

let workersWanted = 0;
/** @type {Promise<void>[]} */
const workers = [];

/** Node's workers would take the process's flags, and refuse some, such as --input-type. */
function allocateWorker() {
  const Usual = globalThis.Worker;
  try {
    if (isNode) {
      globalThis.Worker = class extends Usual {
        constructor(/** @type {string | URL} */ script, /** @type {any} */ options) {
          super(script, { ...options, execArgv: [] });
        }
      };
    }
    lib.PThread.allocateUnusedWorker();
  } finally {
    globalThis.Worker = Usual;
  }
  return lib.PThread.unusedWorkers.pop();
}

/**
 * A worker joins the pool only once it has loaded: before that, it would need the event loop that a run holds up. One
 * that cannot load is done without.
 */
async function startWorker() {
  const worker = allocateWorker();
  const hasLoaded = await new Promise((resolve) => {
    lib.PThread.loadWasmModuleToWorker(worker).then(() => resolve(true));
    worker.addEventListener?.("error", () => resolve(false));
  });
  worker.unref?.(); // Node may exit
  if (hasLoaded) lib.PThread.unusedWorkers.push(worker);
}

/**
 * Sees that there are workers for one more pool of threads. They stay for later pools after `releaseWorkers`.
 * @param {number} threads
 */
export async function reserveWorkers(threads) {
  workersWanted += threads - 1;
  while (workers.length < workersWanted) workers.push(startWorker());
  await Promise.all(workers);
}

/** @param {number} threads */
export function releaseWorkers(threads) {
  workersWanted -= threads - 1;
}
