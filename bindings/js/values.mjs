// Between JavaScript's values and the library's tensors.
import { buffer, FerruleError, lib, pointerAt, textAt, view } from "./core.mjs";

/** @typedef {import("./core.mjs").Scope} Scope */
/** @typedef {import("./ferrule.d.mts").Port} Port */

// fr_type
const [BOOL, I64, F16, BF16, F32, F64, STRING, SEQUENCE, OPTIONAL, MAP] = [1, 5, 10, 11, 12, 13, 25, 26, 27, 28];
const MOST_AXES = 8;

/** @type {Map<number, any>} A type that is not here is given as f32. */
const ARRAYS = new Map(
  /** @type {[number, any][]} */ ([
    [2, Int8Array],
    [3, Int16Array],
    [4, Int32Array],
    [I64, BigInt64Array],
    [6, Uint8Array],
    [7, Uint16Array],
    [8, Uint32Array],
    [9, BigUint64Array],
    [F32, Float32Array],
    [F64, Float64Array],
    [BOOL, Uint8Array],
  ]),
);

/** By name, since an array from another realm has other constructors. */
const TYPES = new Map([...ARRAYS].reverse().map(([type, kind]) => [kind.name, type]))
  .set("Uint8ClampedArray", 6)
  .set("Float16Array", F16);

/** The offsets of fr_port's members. */
const PORT = { name: 0, type: 4, rank: 8, shape: 16, symbols: 80, optional: 112 };

/**
 * @param {number} address
 * @returns {Port & {code: number}}
 */
export function portAt(address) {
  const at = address >>> 0;
  const [code, rank] = [view().getInt32(at + PORT.type, true), view().getInt32(at + PORT.rank, true)];
  const shape = Array.from({ length: rank }, (_, axis) => {
    const extent = Number(view().getBigInt64(at + PORT.shape + 8 * axis, true));
    const symbol = pointerAt(at + PORT.symbols + 4 * axis);
    return extent >= 0 ? extent : symbol ? textAt(symbol) : null;
  });
  const port = {
    name: textAt(pointerAt(at + PORT.name)),
    type: code ? textAt(lib._fr_type_name(code)) : null,
    shape: rank < 0 ? null : shape,
    optional: view().getInt32(at + PORT.optional, true) !== 0,
  };
  return /** @type {any} */ (Object.defineProperty(port, "code", { value: code }));
}

/** @param {string} message */
const refusal = (message) => new FerruleError("INVALID_INPUT", message);

/**
 * @param {Scope} scope
 * @param {Function} callee
 * @param {...number} parameters
 */
function makeTensor(scope, callee, ...parameters) {
  const tensor = scope.make(callee, ...parameters);
  scope.defer(() => lib._fr_tensor_free(tensor));
  return tensor;
}

/** @param {any} item A string, or the bytes of one. */
const isText = (item) => typeof item === "string" || item?.[Symbol.toStringTag] === "Uint8Array";

/** @param {unknown[]} items */
function typedArrayOf(items) {
  if (items.length && items.every((item) => typeof item === "bigint" && item === BigInt.asIntN(64, item))) {
    return BigInt64Array.from(/** @type {bigint[]} */ (items));
  }
  if (items.every((item) => typeof item === "number" || typeof item === "boolean")) {
    return Float64Array.from(items, Number);
  }
  throw refusal("its data must be a typed array, or a flat array of numbers, of 64-bit BigInts or of strings");
}

/**
 * @param {Scope} scope
 * @param {any} value
 * @param {number} wanted An fr_type, or 0 for the data's own.
 */
function plainTensor(scope, value, wanted) {
  const { data, shape } = value ?? {};
  if (!Array.isArray(shape) || !(Array.isArray(data) || TYPES.has(data?.[Symbol.toStringTag]))) {
    throw refusal("it must be { data, shape }, with a typed array and an array of extents");
  }
  if (shape.length > MOST_AXES || !shape.every((extent) => Number.isSafeInteger(extent) && extent >= 0)) {
    throw refusal(`[${shape}] is not a shape of up to ${MOST_AXES} axes`);
  }
  if (shape.reduce((count, extent) => count * extent, 1) !== data.length) {
    throw refusal(`its shape is [${shape}], but it has ${data.length} values`);
  }
  const extents = scope.copy(BigInt64Array.from(shape, BigInt));
  if (Array.isArray(data) && (data.length || wanted === STRING) && data.every(isText)) {
    const encoded = data.map((text) => (typeof text === "string" ? new TextEncoder().encode(text) : text));
    const starts = scope.pointers(encoded.map((bytes) => scope.copy(bytes)));
    const lengths = scope.pointers(encoded.map((bytes) => bytes.length));
    return makeTensor(scope, lib._fr_tensor_new_strings, shape.length, extents, starts, lengths);
  }
  const typed = Array.isArray(data) ? typedArrayOf(data) : data;
  const name = typed[Symbol.toStringTag];
  // Other engines pass 16-bit floats as their bits.
  const type = name === "Uint16Array" && (wanted === F16 || wanted === BF16) ? wanted : (TYPES.get(name) ?? 0);
  const tensor = makeTensor(scope, lib._fr_tensor_wrap, 0, scope.copy(typed), type, shape.length, extents, 0, 0, 0);
  return wanted && wanted !== type ? makeTensor(scope, lib._fr_tensor_convert, tensor, wanted) : tensor;
}

/**
 * @param {Scope} scope
 * @param {any} value
 * @param {number} wanted
 * @returns {number}
 */
function tensorOf(scope, value, wanted) {
  /** @type {(type: number, items: unknown[]) => number} */
  const container = (type, items) => {
    const handles = scope.pointers(items.map((item) => tensorOf(scope, item, 0)));
    return makeTensor(scope, lib._fr_tensor_new_container, type, items.length, handles);
  };
  if (wanted === OPTIONAL) return container(OPTIONAL, value === null ? [] : [value]);
  if (value instanceof Map) {
    const keys = [...value.keys()].map((key) => (typeof key === "number" ? BigInt(key) : key));
    const items = [...value.values()];
    const values = items.every((item) => typeof item === "number") ? Float32Array.from(items) : items;
    return container(
      MAP,
      [keys, values].map((data) => ({ data, shape: [value.size] })),
    );
  }
  const isSequence = Array.isArray(value) && (!wanted || wanted === SEQUENCE);
  return isSequence ? container(SEQUENCE, value) : plainTensor(scope, value, wanted);
}

/**
 * The address of a handle for each port, which is 0 where the input is left out.
 * @param {Scope} scope
 * @param {Record<string, unknown>} inputs
 * @param {ReturnType<typeof portAt>[]} ports
 */
export function inputHandles(scope, inputs, ports) {
  const given = new Map(Object.entries(inputs ?? {}));
  const names = ports.map((port) => port.name);
  for (const name of given.keys()) {
    if (!names.includes(name)) throw refusal(`the model has no input '${name}': it takes ${names.join(", ")}`);
  }
  const handles = ports.map(({ name, code }) => {
    try {
      return given.get(name) === undefined ? 0 : tensorOf(scope, given.get(name), code);
    } catch (error) {
      if (error instanceof FerruleError) error.message = `input '${name}': ${error.message}`;
      throw error;
    }
  });
  return scope.pointers(handles);
}

/**
 * A copy of a row-major tensor.
 * @param {Scope} scope
 * @param {number} tensor
 * @returns {any}
 */
export function valueFrom(scope, tensor) {
  const code = lib._fr_tensor_type(tensor);
  if (code === SEQUENCE || code === OPTIONAL || code === MAP) {
    const items = Array.from(
      { length: lib._fr_tensor_item_count(tensor) },
      (_, index) => valueFrom(scope, makeTensor(scope, lib._fr_tensor_item, tensor, index)),
    );
    if (code === MAP) return new Map(Array.from(items[0].data, (key, index) => [key, items[1].data[index]]));
    return code === SEQUENCE ? items : (items[0] ?? null);
  }
  const extents = new BigInt64Array(buffer(), lib._fr_tensor_shape(tensor) >>> 0, lib._fr_tensor_rank(tensor));
  const shape = Array.from(extents, Number);
  const type = textAt(lib._fr_type_name(code));
  const count = Number(lib._fr_tensor_count(tensor));
  if (code === STRING) {
    const length = scope.pointers([0]);
    const read = (/** @type {unknown} */ _, /** @type {number} */ index) =>
      textAt(lib._fr_tensor_string(tensor, BigInt(index), length), pointerAt(length));
    return { data: Array.from({ length: count }, read), shape, type };
  }
  const source = ARRAYS.has(code) ? tensor : makeTensor(scope, lib._fr_tensor_convert, tensor, F32);
  const Kind = ARRAYS.get(code) ?? Float32Array;
  const address = count ? lib._fr_tensor_data(source) >>> 0 : 0;
  return { data: new Kind(buffer(), address, count).slice(), shape, type };
}
